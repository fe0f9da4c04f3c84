"""ONNX's own node tests, and what counts as passing one."""

import functools
import re
import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import caulk as ck
from caulk.onnx import backend

# Patterns for the tests whose expected outputs Caulk does not give, and why.
DIFFERENCES = {
    r"bernoulli|training_dropout(_default)?(_mask)?$": "The expected outputs are NumPy's random numbers.",
    r"logsoftmax_small_log_probability.*expanded": (
        "The function body adds the small terms to 1, which rounds them away. The operator itself passes."
    ),
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "The expected mean counts taps beyond the padding. Caulk, like onnxruntime, does not."
    ),
    r"dft_inverse(_opset19)?$": "Caulk gives 0 where the expected output has rounding noise of 2e-7.",
}


@functools.cache
def load_cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


def _plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.array(value) if isinstance(value, np.generic) else value


def _assert_similar(expected, results, case):
    """ONNX's comparison, which neither counts a sequence's members nor looks at their dtypes."""
    assert len(results) == len(expected)
    for wanted, result in zip(expected, results, strict=True):
        if isinstance(wanted, list):
            _assert_similar(wanted, result, case)
        else:
            Runner.assert_similar_outputs([_plain(wanted)], [result], case.rtol, case.atol)


def check(case, device):
    prepared = backend.prepare(case.model, device)
    for inputs, expected in case.data_sets:
        for _ in ("traced", "replayed"):
            _assert_similar(expected, prepared.run(list(map(_plain, inputs))), case)


def outcome(case, device):
    """One of "passed", "refused", "differs" and "failed", with the reason."""
    try:
        check(case, device)
    except ck.UnsupportedError as error:
        return "refused", error.message
    except Exception as error:
        why = next((why for pattern, why in DIFFERENCES.items() if re.match(pattern, case.name[5:])), None)
        if why and isinstance(error, AssertionError):
            return "differs", why
        return "failed", f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
    return "passed", ""
