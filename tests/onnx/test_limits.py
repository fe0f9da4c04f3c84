"""Large and deep models cost what they should, and those past a limit are refused."""

import sys
from itertools import count, pairwise

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_support import assert_like_onnxruntime, model, normal, session

import caulk as ck
from caulk._runtime.launching.observers import Observer, observing
from caulk.onnx import InferenceSession
from caulk.onnx._reading.model import load_model

VERSIONS = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]


def in_a_row(operators, domain=""):
    names = ["x", *(f"t{at}" for at in range(len(operators) - 1)), "y"]
    ends = zip(operators, pairwise(names), strict=True)
    return [helper.make_node(op, [before], [after], domain=domain) for op, (before, after) in ends]


def with_nodes(nodes, bodies=()):
    proto = model("(float[3, 5] x) => (y) {}")
    proto.graph.node.extend(nodes)
    for at, body in enumerate(bodies):
        proto.functions.append(helper.make_function("local", f"F{at}", ["x"], ["y"], body, VERSIONS))
    return proto


def tower(levels, calls):
    bodies = [in_a_row(["Neg"]), *(in_a_row([f"F{at}"] * calls, "local") for at in range(levels - 1))]
    return with_nodes(in_a_row([f"F{levels - 1}"], "local"), bodies)


def shuffled(size):
    nodes = in_a_row(["Neg"] * size)
    return with_nodes(nodes[at] for at in np.random.default_rng(0).permutation(size))


def many_functions(size):
    return with_nodes(in_a_row([f"F{at}" for at in range(size)], "local"), [in_a_row(["Neg"])] * size)


def one_large_function(size):
    return with_nodes(in_a_row(["F0"] * size, "local"), [in_a_row(["Neg"] * size)])


def lines_to_load(proto):
    lines, earlier = count(), sys.gettrace()

    def step(*_):
        next(lines)
        return step

    sys.settrace(step)
    try:
        load_model(proto)
    finally:
        sys.settrace(earlier)
    return next(lines)


@pytest.mark.parametrize("build", [shuffled, many_functions, one_large_function])
def test_loading_is_linear(build):
    load_model(build(2))
    assert lines_to_load(build(400)) < 9 * lines_to_load(build(50))


@pytest.mark.parametrize("proto", [shuffled(31), many_functions(31), tower(64, 1), tower(4, 3)])
def test_odd_numbers_of_negations(model_device, proto):
    x = normal(3, 5)
    np.testing.assert_array_equal(InferenceSession(proto, device=model_device).run(None, {"x": x})[0], -x)


def test_calls_keep_their_own_attributes(model_device):
    text = """(float[3, 5] x) => (a, b, c) {
        a = local.Leak<slope=0.5>(x)  b = local.Leak<slope=0.25>(x)  c = local.Leak<slope=0.5>(a)
    }
    <domain: "local", opset_import: ["": 21]>
    Leak<slope>(x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""
    assert_like_onnxruntime(model_device, model(text), {"x": normal(3, 5)})


@pytest.mark.parametrize("layer", [["Softmax"], ["Neg", "Abs", "Sqrt", "Relu", "Reciprocal"]], ids=len)
def test_repeated_layers_share_their_kernels(model_device, layer):
    with observing(Observer()) as observer:
        assert_like_onnxruntime(model_device, with_nodes(in_a_row(layer * 121)), {"x": normal(3, 5)})
    assert observer.compiled <= 3  # for the start, the middle and the end


def declaring(dims, **fields):
    proto = model("() => (y) { y = Neg(w) }")
    proto.graph.initializer.append(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=dims, **fields))
    return proto


def sparse(dims):
    proto = model("() => (y) { y = Neg(w) }")
    parts = numpy_helper.from_array(np.float32([3]), "w"), numpy_helper.from_array(np.int64([2]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, dims))
    return proto


@pytest.mark.parametrize(
    ("proto", "message"),
    [
        (tower(65, 1), "64 levels"),
        (tower(3000, 1), "64 levels"),
        (tower(30, 3), "1,000,000 nodes"),
        (
            with_nodes(in_a_row(["F0"], "local"), [in_a_row(["F1"], "local"), in_a_row(["F0"], "local")]),
            "itself",
        ),
        (
            with_nodes(in_a_row(["F0"], "local"), [[helper.make_node("Neg", ["z"], ["y"])]]),
            "gives 'z' a value",
        ),
        (with_nodes(in_a_row(["Neg"]) + in_a_row(["Abs"])), "'y' is given a value twice"),
        (with_nodes([helper.make_node("Concat", ["x"], ["y"], axis="0")]), "axis .* must be INT"),
        (declaring([1 << 20, 1 << 20]), "bytes in a stored tensor"),
        (declaring([1] * 65), "64 axes"),
        (declaring([-1]), "negative size"),
        (sparse([1 << 16, 1 << 16]), "sparse tensors"),
        (model("(float[65536, 65536] x) => (y) { y = Neg(x) }"), "elements in a tensor"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_refused_when_loaded(proto, message):
    with pytest.raises(ck.CaulkError, match=message):
        load_model(proto.SerializeToString())


@pytest.mark.parametrize("node", ["ConstantOfShape(n)", "Expand(x, n)", "Tile(x, n)"])
def test_a_computed_tensor_past_the_limit(model_device, node):
    text = f"(float[1, 1] x) => (y) {{ t = {node}  y = ReduceSum(t) }}"
    with pytest.raises(ck.UnsupportedError, match="elements in a tensor"):
        session(model_device, text, n=np.int64([1 << 20, 1 << 20])).run(None, {"x": normal(1, 1)})


def test_only_a_loop_that_cannot_stop_early_is_refused_for_its_count(model_device):
    def looped(condition):
        text = f"""(float[2] x) => (y) {{ y = Loop(most, yes, x) <body = step (i, on, v) => (again, w) {{
            again = {condition}  w = Add(v, v)
        }}> }}"""
        constants = {"most": np.array(2**62), "yes": np.array(True), "two": np.array(2)}
        return session(model_device, text, **constants).run(None, {"x": np.float32([1, 3])})[0]

    assert looped("Less(i, two)").tolist() == [8, 24]
    with pytest.raises(ck.UnsupportedError, match="10,000,000 nodes"):
        looped("Identity(on)")


def test_tied_weights_are_read_once_and_overlapping_ones_are_limited(tmp_path):
    def stored_at(offsets):
        proto = model(f"() => (y) {{ y = Sum({', '.join(f'w{at}' for at in range(len(offsets)))}) }}")
        for at, offset in enumerate(offsets):
            tensor = proto.graph.initializer.add(name=f"w{at}", data_type=TensorProto.FLOAT, dims=[8])
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="data")
            tensor.external_data.add(key="offset", value=str(offset))
        (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
        return load_model(tmp_path / "m.onnx").graph.constants

    np.arange(12, dtype=np.float32).tofile(tmp_path / "data")
    assert [each.tolist() for each in stored_at([4] * 9).values()] == [list(range(1, 9))] * 9
    with pytest.raises(ck.UnsupportedError, match="overlap"):
        stored_at([0, 4, 8, 12])


def test_a_loop_of_links_as_external_data(tmp_path):
    proto = model("() => (y) { y = Neg(w) }", w=normal(4))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="a", size_threshold=0)
    (tmp_path / "a").unlink()
    (tmp_path / "a").symlink_to("b")
    (tmp_path / "b").symlink_to("a")
    with pytest.raises(ck.CaulkError, match="symbolic links"):
        load_model(tmp_path / "m.onnx")
