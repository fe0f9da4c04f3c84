"""Weights of types that NumPy lacks, whose meaning has depended on the version of onnx."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from caulk.onnx import InferenceSession

# The bits of 1, -2 and 0.5
BITS = {
    "BFLOAT16": np.uint16([0x3F80, 0xC000, 0x3F00]),
    "FLOAT8E4M3FN": np.uint8([0x38, 0xC0, 0x30]),
    "FLOAT8E5M2": np.uint8([0x3C, 0xC0, 0x38]),
}


@pytest.mark.parametrize("field", ["raw_data", "int32_data"])
@pytest.mark.parametrize("name", BITS)
def test_a_weight_keeps_its_value(model_device, name, field):
    content = BITS[name].tobytes() if field == "raw_data" else BITS[name].tolist()
    weight = TensorProto(name="w", data_type=getattr(TensorProto, name), dims=[3], **{field: content})
    nodes = [
        helper.make_node("Cast", ["w"], ["wide"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["x", "wide"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(each, TensorProto.FLOAT, [3]) for each in "xy")
    graph = helper.make_graph(nodes, "scale", [x], [y], [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    session = InferenceSession(model.SerializeToString(), device=model_device)
    assert session.run(None, {"x": np.float32([3, 3, 3])})[0].tolist() == [3, -6, 1.5]
