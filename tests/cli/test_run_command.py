"""`caulk run`."""

import errno
import itertools
import json
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_support import model

from caulk._cli import main
from caulk._cli.array_files import read_npy
from caulk._errors import InputError

WORDS = {"[UNK]": 0, "red": 1, "green": 2, "[PAD]": 3}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "truncation": {"max_length": 3, "strategy": "LongestFirst", "direction": "Right", "stride": 0},
    "padding": {"pad_id": 3, "strategy": {"Fixed": 9}},
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "vocab": WORDS, "unk_token": "[UNK]"},
}


@pytest.fixture
def run(any_device, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = "(int64[b, n] input_ids) => (int64[b, n] y) { y = Add(input_ids, input_ids) }"
    onnx.save(model(text), "m.onnx")

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["caulk", "run", "--device", any_device.spec, *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return command


def test_runs_saves_and_verifies(run):
    np.save("x.npy", np.int64([[2**40, -1]]))
    arguments = "--input", "input_ids=x.npy", "--output", "out.npz", "--verify", "--profile", "pi5"
    code, out, _ = run("m.onnx", *arguments)
    assert code == 0
    assert "emulated  int64" in out
    assert "y matches onnxruntime" in out
    assert np.load("out.npz")["y"].tolist() == [[2**41, -2]]


def test_fills_inputs_from_text(run, tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(TOKENIZER), encoding="utf-8-sig")
    code, _, errors = run("m.onnx", "--text", "green", "--text", "red é green red", "--output", "out.npz")
    assert (code, errors) == (0, "caulk: text 2 was cut to the tokenizer's limit\n")
    assert (np.load("out.npz")["y"] // 2).tolist() == [[2, 3, 3], [1, 0, 2]]


@pytest.mark.parametrize(
    ("arguments", "expected", "message"),
    [
        (["absent.onnx"], 1, "cannot read the model"),
        (["m.onnx"], 1, "no value is given"),
        (["m.onnx", "--text", "red"], 1, "no tokenizer.json"),
        (["m.onnx", "--input", "input_ids=m.onnx"], 1, "not a whole .npy file"),
        (["m.onnx", "--input", "x.npy"], 2, "NAME=FILE.npy"),
        (["m.onnx", "--output", "absent/out.npz"], 1, "a folder that exists"),
        (["m.onnx", "--output", "n" * 400], 1, "File name too long"),
        (["n" * 400], 1, "File name too long"),
        (["m.onnx", "--input", "input_ids=~no such user/x.npy"], 1, "No such file"),
        (["hf:owner"], 1, "does not name a model"),
    ],
)
def test_mistakes_get_one_message(run, arguments, expected, message):
    code, _, errors = run(*arguments)
    assert code == expected
    assert message in errors
    assert "Traceback" not in errors


def test_downloads_a_model_with_its_external_data(run, tmp_path, monkeypatch):
    """The stand-in for the hub lays files out as its cache does, with blobs that are links themselves."""
    (store := tmp_path / "store").mkdir()
    proto = model("() => (y) { y = Neg(w) }", w=np.float32([1, 2]))
    onnx.save(proto, store / "model.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)

    def download(repository, file):
        assert (repository, file) in (("owner/name", "onnx/model.onnx"), ("owner/name", "onnx/w.bin"))
        link = tmp_path / "snapshots" / file
        for source, target in (blob := tmp_path / "blobs" / link.name, store / link.name), (link, blob):
            source.parent.mkdir(parents=True, exist_ok=True)
            source.symlink_to(target)
        return str(link)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert run("hf:owner/name", "--output", "out.npz")[0] == 0
    assert np.load("out.npz")["y"].tolist() == [-1, -2]


def test_numbers_the_members_of_a_sequence(run):
    text = "() => (seq(float) s) { s = SplitToSequence(w) }"
    onnx.save(model(text, w=np.float32([1, 2])), "s.onnx")
    assert run("s.onnx", "--output", "out.npz", "--verify", "--precision", "tf32")[0] == 0
    assert {name: value.tolist() for name, value in np.load("out.npz").items()} == {"s.0": [1], "s.1": [2]}


def test_saves_narrow_types_as_numbers(run):
    text = "() => (a, b, c) { a = Cast<to=16>(w)  b = Cast<to=19>(w)  c = Cast<to=22>(w) }"
    onnx.save(model(text, w=np.float32([3, -6])), "m.onnx")
    assert run("m.onnx", "--output", "out.npz")[0] == 0
    saved = [(each.dtype, each.tolist()) for each in np.load("out.npz").values()]
    assert saved == [(np.float32, [3, -6]), (np.float32, [3, -6]), (np.int8, [3, -6])]


def test_an_input_of_no_declared_type_must_hold_real_numbers(run):
    onnx.save(model("(x) => (y) { y = Identity(x) }"), "m.onnx")
    np.save("x.npy", [1j])
    assert "'x' holds complex128" in run("m.onnx", "--input", "x=x.npy")[2]


def save_with_outputs(names):
    """The output at each position holds that position."""
    proto = model("() => () {}", **{f"w{at}": np.float32([-at]) for at in range(len(names))})
    for at, name in enumerate(names):
        proto.graph.node.append(onnx.helper.make_node("Neg", [f"w{at}"], [name]))
        proto.graph.output.add(name=name)
    onnx.save(proto, "m.onnx")


def test_every_output_has_a_member_of_its_own_inside_the_archive(run):
    keys = {
        "/net/Add_output_0": "%2Fnet%2FAdd_output_0",
        "../a": "..%2Fa~2",
        "..%2Fa": "..%2Fa",
        "..\\a": "..%5Ca",
        "C:/a": "C%3A%2Fa",
        "a\0b": "a%00b",
        "a": "a",
        "a.npy": "a.npy~2",
        "a.npy/b": "a.npy%2Fb",
        "dense/BiasAdd:0": "dense/BiasAdd:0",
        "dense//BiasAdd:0": "dense%2F%2FBiasAdd%3A0",
        "größe": "größe",
        "n" * 70_000: "n" * 4096,
    }
    save_with_outputs(keys)
    code, out, _ = run("m.onnx", "--output", "out.npz")
    assert code == 0
    assert "saved     ../a as ..%2Fa~2" in out
    assert {key: value.item() for key, value in np.load("out.npz").items()} == {
        key: at for at, key in enumerate(keys.values())
    }


def test_a_sequences_member_does_not_displace_an_output(run):
    proto = model("() => (seq(float) s, t) { s = SplitToSequence(w)  t = Neg(w) }", w=np.float32([1, 2]))
    proto.graph.node[1].output[0] = proto.graph.output[1].name = "s.1"
    onnx.save(proto, "s.onnx")
    assert run("s.onnx", "--output", "out.npz", "--verify")[0] == 0
    saved = {name: value.tolist() for name, value in np.load("out.npz").items()}
    assert saved == {"s.0": [1], "s.1~2": [2], "s.1": [-1, -2]}


@pytest.mark.parametrize("place", ["output", "input", "operator", "attribute", "location"])
def test_names_stay_text(run, place):
    name = "a\x1b]0;title\x07\x9b2J\u202e[bold]\rb\nforged"
    proto = model("() => (y) { y = Neg(w) }", w=np.float32([1]))
    graph = proto.graph
    if place == "output":
        graph.node[0].output[0] = graph.output[0].name = name
    elif place == "input":
        graph.input.add(name=name)
    elif place == "operator":
        graph.node[0].op_type = name
    elif place == "attribute":
        graph.node[0].attribute.append(onnx.helper.make_attribute(name, 1))
    elif place == "location":
        graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
        graph.initializer[0].external_data.add(key="location", value=name)
    Path("m.onnx").write_bytes(proto.SerializeToString())
    shown = "".join(run("m.onnx", "--verify", "--output", "out.npz")[1:])
    assert ascii(name)[1:-1] in shown
    assert all(line.isprintable() and not line.startswith("forged") for line in shown.split("\n"))


def test_output_goes_through_a_link_and_a_failed_write_keeps_the_old_file(run, monkeypatch):
    save_with_outputs(["a", "b"])
    Path("link").symlink_to(longest := "n" * 255)
    assert run("m.onnx", "--output", "link")[0] == 0
    before = sorted(os.listdir())

    def fill_disk(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(np.lib.format, "write_array", fill_disk)
    assert run("m.onnx", "--output", "link") == (
        1,
        "",
        "caulk: link cannot be written: No space left on device\n",
    )
    assert (Path("link").is_symlink(), sorted(os.listdir())) == (True, before)
    assert np.load(longest)["b"].tolist() == [1]


def test_any_damage_to_an_inputs_header_gives_the_array_or_a_message(tmp_path):
    np.save(path := tmp_path / "x.npy", np.int8([[5, 6]]))
    whole = path.read_bytes()
    for at, byte in itertools.product(range(whole.index(b"}") + 1), b"(b\0\\"):
        path.write_bytes(whole[:at] + bytes([byte]) + whole[at + 1 :])
        try:
            with warnings.catch_warnings(action="ignore"):
                assert read_npy(str(path)).tobytes() == b"\5\6"
        except InputError as error:
            assert "not a whole .npy file" in str(error)


def save_table(tmp_path, nodes, rows):
    (tmp_path / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    text = f"(int64[b, n] input_ids, int64[b, n] attention_mask) => {nodes}"
    onnx.save(model(text, table=np.float32(rows), ones=np.int64([1])), "m.onnx")


def test_compares_embeddings_without_their_padding(run, tmp_path):
    nodes = "(last_hidden_state) { last_hidden_state = Gather(table, input_ids) }"
    save_table(tmp_path, nodes, [[0, 0], [1, 0], [0, 1], [-9, -9]])
    _, out, _ = run("m.onnx", "--text", "red", "--text", "green", "--text", "red red green")
    assert [line.split()[1] for line in out.splitlines()[-3:]] == ["0.894", "0.447", "0.000"]
    assert out.splitlines()[-3].endswith('"red"  "red red green"')


def test_names_a_classifiers_labels(run, tmp_path):
    nodes = "(logits) { x = Gather(table, input_ids) logits = ReduceSum<keepdims=0>(x, ones) }"
    save_table(tmp_path, nodes, [[0, 0], [0, np.log(3)], [1, 0], [0, 0]])
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {"0": "calm", "1": "alarm\x1b[2J"}}))
    _, out, _ = run(".", "--text", "red")
    assert "\x1b" not in out
    assert out.splitlines()[-1].endswith('0.750, calm 0.250  "red"')
