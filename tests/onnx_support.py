"""Builds small ONNX models from text, and compares Caulk's results with onnxruntime's."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from caulk.onnx import InferenceSession


def model(text, opset=21, **initializers):
    """`text` is a graph in ONNX's textual syntax, without its name."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>'
    parsed = onnx.parser.parse_model(f"{header} test {text}")
    parsed.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in initializers.items())
    return parsed


def session(device, text, opset=21, **initializers):
    return InferenceSession(model(text, opset, **initializers).SerializeToString(), device=device)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_like_onnxruntime(device, proto, *feeds, tolerance=2e-5):
    content = proto.SerializeToString()
    ours, theirs = InferenceSession(content, device=device), onnxruntime.InferenceSession(content)
    for feed in feeds:
        for result, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance, strict=True)
    return ours


def one_node(operator, *inputs, opset=21):
    """A model and its feeds, from text such as "TopK<axis=0>:2", where the last number counts outputs."""
    head, _, count = operator.partition(":")
    names = ["" if value is None else f"x{at}" for at, value in enumerate(inputs)]
    outputs = ", ".join(f"y{at}" for at in range(int(count or 1)))
    proto = model(f"() => ({outputs}) {{ {outputs} = {head}() }}", opset)
    proto.graph.node[0].input.extend(names)
    feeds = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    for name, value in feeds.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, element, value.shape))
    return proto, feeds


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)
