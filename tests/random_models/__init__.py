"""Random small ONNX graphs, against onnxruntime and ONNX's reference evaluator."""

import onnx
from onnx import numpy_helper

import caulk as ck
from caulk.onnx import InferenceSession

from . import by_onnxruntime, forms, operators  # noqa: F401
from .building import drawn
from .judging import answers, mismatch


def check(seed, device):
    """Describes a result that matches no other implementation's, or a refusal of what they all run."""
    case = drawn(seed)
    model = case.model()
    expected = answers(model, case.feeds)
    try:
        results = InferenceSession(model, device=device).run(None, case.feeds)
    except ck.CaulkError as error:
        problem = f"{type(error).__name__}: {error}"
    else:
        problem = mismatch(results, expected, case)
    if problem is None:
        return None
    values = case.feeds | {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    lines = [f"{name} = {x.dtype}{list(x.shape)} {x.ravel()[:12].tolist()}" for name, x in values.items()]
    nodes = [" ".join(onnx.printer.to_text(each).split()) for each in model.graph.node]
    return "\n".join([f"opset {case.opset}", *nodes, *lines, problem])
