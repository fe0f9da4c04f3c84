"""Compares results with onnxruntime's."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caulk._errors import CaulkError, UnsupportedError
from caulk._lang import dtypes
from caulk._system.printable import printable

_FATAL = 4


def reference_session(path: Path) -> Any:
    try:
        # From where it is defined, since `replace_onnxruntime` may have taken its usual name.
        from onnxruntime import SessionOptions
        from onnxruntime.capi import onnxruntime_inference_collection as onnxruntime
    except ImportError:
        raise UnsupportedError("checking needs onnxruntime, which Caulk's `verify` extra installs") from None
    options = SessionOptions()
    options.log_severity_level = _FATAL  # its log has the model's names as they are, and repeats its errors
    try:
        return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no base
        reason = printable(str(error))
        raise CaulkError(
            f"onnxruntime cannot load this model, so there is nothing to compare with: {reason}"
        ) from None


def reference_results(path: Path, feeds: dict[str, NDArray[Any]]) -> tuple[Any, list[Any]]:
    session = reference_session(path)
    try:
        return session, session.run(None, feeds)
    except Exception as error:
        raise CaulkError(
            f"onnxruntime cannot run this model on these inputs: {printable(str(error))}"
        ) from None


def difference(result: NDArray[Any], expected: NDArray[Any], is_rounded: bool = False) -> tuple[float, bool]:
    """The largest difference, and whether rounding explains it: in float32, 1e-4 of 1 or of the element."""
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return np.inf, False
    same = (result == expected) | ((result != result) & (expected != expected))
    with np.errstate(invalid="ignore"):
        gaps = np.where(same, 0, np.abs(result.astype(np.float64) - expected.astype(np.float64)))
        tolerance = 2e-2 if is_rounded or dtypes.is_half(result.dtype) else 1e-4
        close = np.isfinite(gaps) & (gaps <= tolerance * np.maximum(1, np.abs(expected.astype(np.float64))))
    return float(gaps.max(initial=0)), bool((same | (close & dtypes.is_float(result.dtype))).all())
