"""What a session makes of its files and its feeds."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx_support import model, normal, session

import caulk as ck
from caulk.onnx import InferenceSession

ADD = "(float[n, 2] x) => (float[n, 2] y) { y = Add(x, w) }"
W = np.float32([1, 2])


def test_describes_its_inputs_and_outputs(any_device):
    adder = session(any_device, ADD, w=W)
    described = [(each.name, each.type, each.shape) for each in adder.get_inputs() + adder.get_outputs()]
    assert described == [("x", "tensor(float)", ["n", 2]), ("y", "tensor(float)", ["n", 2])]


@pytest.mark.parametrize(
    "x",
    [normal(3, 2), normal(0, 2), normal(2, 5).T, normal(6, 2)[::-2], normal(3, 2).astype(">f4"), [[1, 2.5]]],
    ids=["plain", "empty", "transposed", "reversed", "big-endian", "list"],
)
def test_takes_any_layout(any_device, x):
    adder = session(any_device, ADD, w=W)
    for _ in range(2):
        np.testing.assert_array_equal(adder.run(["y"], {"x": x})[0], np.float32(x) + W, strict=True)


def test_results_outlive_the_next_call(any_device):
    adder, x = session(any_device, ADD, w=W), normal(3, 2)
    on_host, on_device = adder.run(None, {"x": x}), adder.run_on_device(None, {"x": any_device.array(x)})
    adder.run(None, {"x": x * 2})
    np.testing.assert_array_equal(on_host[0], x + W)
    np.testing.assert_array_equal(on_device[0].numpy(), x + W)


@pytest.mark.parametrize(
    ("names", "feeds", "kind", "message"),
    [
        (None, {"z": normal(1, 2)}, ValueError, "no input 'z'; its inputs are x"),
        (None, {}, ValueError, "no value is given"),
        (["z"], {"x": normal(1, 2)}, ValueError, "no output 'z'"),
        ("y", {"x": normal(1, 2)}, TypeError, "as a list"),
        (None, {"x": normal(2)}, ValueError, "of rank 2, not"),
        (None, {"x": normal(1, 3)}, ValueError, r"not \[1, 3\]"),
        (None, {"x": np.ones((1, 2))}, TypeError, "must be float32, not float64"),
    ],
)
def test_refuses_bad_feeds(any_device, names, feeds, kind, message):
    with pytest.raises(kind, match=message):
        session(any_device, ADD, w=W).run(names, feeds)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read"),
        (b"", "is empty"),
        (model(ADD, w=W).SerializeToString()[:40], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
    ],
    ids=["missing", "empty", "truncated", "pointer"],
)
def test_refuses_bad_files(any_device, tmp_path, content, message):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ck.CaulkError, match=message):
        InferenceSession(tmp_path / "m.onnx", device=any_device)


def test_lists_every_unknown_operator(any_device):
    with pytest.raises(ck.UnsupportedError, match=r"Fold, local\.Spindle"):
        session(any_device, "(float[1] x) => (float[1] z) { y = local.Spindle(x) z = Fold(y) }")


def test_an_initializer_that_is_an_input_is_its_default(any_device):
    adder = session(any_device, "(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=W)
    assert [each.name for each in adder.get_inputs()] == ["x"]
    assert adder.run(None, {"x": W})[0].tolist() == [2, 4]
    assert adder.run(None, {"x": W, "w": -W})[0].tolist() == [0, 0]


@pytest.fixture
def external(tmp_path):
    """A model whose weight is in a second file."""
    path = tmp_path / "mes modèles" / "à part.onnx"
    path.parent.mkdir()
    onnx.save(model(ADD, w=W), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    return path


def test_reads_external_data(any_device, external):
    assert InferenceSession(external, device=any_device).run(None, {"x": W[None]})[0].tolist() == [[2, 4]]
    (external.parent / "w.bin").write_bytes(b"1234")
    with pytest.raises(ck.CaulkError, match="truncated"):
        InferenceSession(external, device=any_device)


@pytest.mark.parametrize("location", ["../w.bin", "{outside}", "link.bin"])
def test_reads_nothing_outside_the_folder(any_device, external, location):
    outside = (external.parent / "w.bin").rename(external.parent.parent / "w.bin")
    (external.parent / "link.bin").symlink_to(outside)
    proto = onnx.load(external, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location.format(outside=outside)
    external.write_bytes(proto.SerializeToString())
    with pytest.raises(ck.CaulkError, match="outside the model's folder"):
        InferenceSession(external, device=any_device)


@pytest.mark.parametrize("index", [3, -4, 2**32, -(2**63)])
def test_a_gather_out_of_range_is_an_error(spec, index):
    text = "(int64[1] i) => (float[1] y) { y = Gather(table, i) }"
    lookup = session(ck.device(spec), text, table=np.float32([5, 6, 7]))
    with pytest.raises(ck.KernelError, match="out of range"):
        lookup.run(None, {"i": [index]})
    assert lookup.run(None, {"i": [-1]})[0].tolist() == [7]


def test_an_old_opset_runs_only_what_has_not_changed(any_device):
    negation = session(any_device, "(bool[1] x) => (bool[1] y) { y = Not(x) }", opset=6)
    assert negation.run(None, {"x": [True]})[0].tolist() == [False]
    with pytest.raises(ck.UnsupportedError, match="Add of opset 6"):
        session(any_device, ADD, opset=6, w=W)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (model(ADD, w=W).SerializeToString().replace(b"Add", b"A\xffd"), "not text"),
        (model(ADD).SerializeToString(), "nothing in it gives 'w' a value"),
        (model("(float[1] x) => (y) { y = Neg(z) z = Neg(y) }").SerializeToString(), "cycle"),
        (model("(float[1] x) => (y) { y = Neg<axis=1>(x) }").SerializeToString(), "has the attribute axis"),
        (model("(float[1] x) => (y) { y = Concat(x) }").SerializeToString(), "lacks the attribute axis"),
        (model("(float[1] x) => (y) { y = Add(x) }").SerializeToString(), "cannot have the inputs"),
    ],
    ids=["name", "undefined", "cycle", "unknown", "missing", "inputs"],
)
def test_refuses_damaged_graphs(any_device, content, message):
    with pytest.raises(ck.CaulkError, match=message):
        InferenceSession(content, device=any_device)


def test_a_feed_of_none_counts_as_absent(any_device):
    adder = session(any_device, ADD, w=W)
    assert adder.run(None, {"x": W[None], "speaker": None})[0].tolist() == [[2, 4]]
    with pytest.raises(ValueError, match="no value is given"):
        adder.run(None, {"x": None})


def test_threads_get_their_own_results(any_device):
    adder, xs = session(any_device, ADD, w=W), [normal(1 + at % 3, 2, seed=at) for at in range(40)]
    with ThreadPoolExecutor(4) as threads:
        for x, (y,) in zip(xs, threads.map(lambda x: adder.run(None, {"x": x}), xs), strict=True):
            np.testing.assert_array_equal(y, x + W)
