"""Published models, unmodified, against onnxruntime.

`CAULK_TEST_MODELS` names a folder whose files (minilm.onnx and so on) are used in place of downloads.
"""

import functools
import os
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import support

import caulk as ck
from caulk.onnx import InferenceSession
from caulk.onnx._sources import ModelSource

PUBLISHED = {"minilm": "hf:Xenova/all-MiniLM-L6-v2"}


@functools.cache
def model_path(name):
    if folder := os.environ.get("CAULK_TEST_MODELS"):
        return Path(folder, f"{name}.onnx")
    try:
        return ModelSource(PUBLISHED[name]).model_path()
    except ck.CaulkError as error:
        support.require(False, str(error))


@functools.cache
def reference(name):
    return onnxruntime.InferenceSession(str(model_path(name)), providers=["CPUExecutionProvider"])


def tokens(batch, length):
    generator = np.random.default_rng(length)
    mask = np.ones((batch, length), np.int64)
    mask[1:, length * 2 // 3 :] = 0
    return {
        "input_ids": generator.integers(1000, 30000, (batch, length)),
        "attention_mask": mask,
        "token_type_ids": generator.integers(0, 2, (batch, length)),
    }


def assert_matches(session, name, feeds, tolerance=1e-4):
    for result, expected in zip(session.run(None, feeds), reference(name).run(None, feeds), strict=True):
        np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance, strict=True)


def test_minilm(spec):
    profile = "pi5" if spec == support.SOFTWARE["lavapipe"] else None
    session = InferenceSession(model_path("minilm"), device=ck.device(spec, profile))
    for shape in (1, 7), (3, 33), (1, 128):
        assert_matches(session, "minilm", tokens(*shape))


def test_minilm_compiles_for_the_pi(tmp_path):
    spec = support.require_device(support.SOFTWARE["lavapipe"])
    arguments = []
    for name, value in tokens(1, 7).items():
        np.save(tmp_path / name, value)
        arguments += ["--input", f"{name}={tmp_path / name}.npy"]
    command = sys.executable, "-m", "caulk", "run", model_path("minilm"), "--device", spec, "--profile", "pi5"
    support.run_tool(*command, *arguments, env=os.environ | {"CAULK_DUMP": str(tmp_path), "CAULK_DEBUG": "0"})
    modules = sorted(tmp_path.glob("*.spv"))
    assert modules
    for module in modules:
        support.validate_spirv(module)
    support.vendor_compile("pi5", *modules)
