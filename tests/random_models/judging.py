"""What other implementations give for a model, and whether a result matches one of them."""

import warnings
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

_TOLERANCES = {"float64": 1e-7, "float32": 5e-5, "float16": 4e-3, "bfloat16": 3e-2}
_OTHER_FLOATS = TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE
onnxruntime.set_default_logger_severity(4)


def is_float(dtype):
    return dtype.name in _TOLERANCES


def _by_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def _by_reference(model, feeds):
    onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)  # it would run anything
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        results = ReferenceEvaluator(model).run(None, {name: x.copy() for name, x in feeds.items()})
    return [each if isinstance(each, list) else np.asarray(each) for each in results]


def _single(x):
    return x.astype(np.float32) if is_float(x.dtype) else x


def _make_single(graph):
    for each in (*graph.input, *graph.output):
        if each.type.tensor_type.elem_type in _OTHER_FLOATS:
            each.type.tensor_type.elem_type = TensorProto.FLOAT
    for each in graph.initializer:
        each.CopyFrom(numpy_helper.from_array(_single(numpy_helper.to_array(each)), each.name))
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.name in ("to", "dtype", "output_datatype") and attribute.i in _OTHER_FLOATS:
            attribute.i = TensorProto.FLOAT
        elif attribute.HasField("g"):
            _make_single(attribute.g)


def answers(model, feeds):
    """The outputs from each implementation that runs the model.

    Both also run it in float32, because onnxruntime lacks many types and the reference rounds at every step.
    """
    single = onnx.ModelProto.FromString(model.SerializeToString())
    _make_single(single.graph)
    found = {}
    for name, run in (("onnxruntime", _by_onnxruntime), ("the reference", _by_reference)):
        with suppress(Exception):
            found[name] = run(model, feeds)
    if found and single != model:
        dtypes = _output_dtypes(model, next(iter(found.values())))
        for name, run in (("onnxruntime", _by_onnxruntime), ("the reference", _by_reference)):
            with suppress(Exception), np.errstate(all="ignore"):
                results = run(single, {name: _single(x) for name, x in feeds.items()})
                if name not in found or np.float64 not in dtypes:
                    found[f"{name} in float32"] = [x.astype(t) for x, t in zip(results, dtypes, strict=True)]
    return found


def _output_dtypes(model, results):
    outputs = onnx.shape_inference.infer_shapes(model).graph.output
    codes = [each.type.tensor_type.elem_type for each in outputs]
    return [
        helper.tensor_dtype_to_np_dtype(code) if code else getattr(x, "dtype", None)
        for code, x in zip(codes, results, strict=True)
    ]


def _difference(result, expected, case, least_tolerance):
    if isinstance(expected, list):
        if len(result) != len(expected):
            return f"{len(expected)} members, not {len(result)}"
        pairs = zip(result, expected, strict=True)
        return next(filter(None, (_difference(*each, case, least_tolerance) for each in pairs)), None)
    if (result.dtype, result.shape) != (expected.dtype, expected.shape):
        return f"{expected.dtype}{list(expected.shape)}, not {result.dtype}{list(result.shape)}"
    ours, theirs = result.astype(np.float64), expected.astype(np.float64)
    with np.errstate(all="ignore"):
        if is_float(result.dtype):
            sizes = np.where(np.isfinite(theirs), abs(theirs), 0)
            room = (sizes if case.is_pointwise else sizes.max(initial=0)) + case.magnitude
            room = room * max(_TOLERANCES[result.dtype.name], least_tolerance) * (1 + case.slack)
            is_right = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs)) | (abs(ours - theirs) <= room)
        else:
            is_right = abs(ours - theirs) <= case.slack if case.slack else result == expected
    if is_right.all():
        return None
    at = np.flatnonzero(~is_right)[:4]
    return f"{expected.ravel()[at].tolist()} at {at.tolist()}, not {result.ravel()[at].tolist()}"


def mismatch(results, expected, case):
    """None if each output matches some implementation's. A float is as coarse as the coarsest on its way."""
    dtypes = [x.dtype for x in (*case.feeds.values(), *case.constants.values())]
    targets = (each.i for node in case.nodes for each in node.attribute if each.name == "to")
    dtypes += map(helper.tensor_dtype_to_np_dtype, targets)
    coarsest = max((_TOLERANCES.get(each.name, 0) for each in dtypes), default=0) * (
        case.previous is not None
    )
    for at, result in enumerate(results):
        differences = {
            name: _difference(result, each[at], case, max(coarsest, _TOLERANCES["float32"] * ("32" in name)))
            for name, each in expected.items()
        }
        if all(differences.values()):
            return "\n".join(f"output {at}: {name} gives {what}" for name, what in differences.items())
    return None
