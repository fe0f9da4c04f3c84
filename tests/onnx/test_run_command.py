"""`caulk run`."""

import json
import sys

import numpy as np
import onnx
import pytest
from onnx_support import model

from caulk._cli import main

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
