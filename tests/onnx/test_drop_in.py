"""What other libraries ask of an onnxruntime session."""

import sys
import types

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_support import model

import caulk as ck
from caulk.onnx import InferenceSession, replace_onnxruntime
from caulk.onnx._session.reference import reference_session

CONTENT = model("(float[n] x) => (float[n] y, float[n] z) { y = Neg(x) z = Add(x, x) }").SerializeToString()
X = np.float32([1, 2, 3])


@pytest.fixture
def library(any_device, monkeypatch):
    """A module that imported onnxruntime's classes before they were replaced."""
    module, names = types.ModuleType("library"), ("InferenceSession", "IOBinding")
    monkeypatch.setitem(sys.modules, "library", module)
    for name in names:
        setattr(module, name, getattr(onnxruntime, name))
        monkeypatch.setattr(onnxruntime, name, getattr(onnxruntime, name))
    replace_onnxruntime(any_device)
    return module


def test_a_library_gets_caulks_session_without_a_warning(library, any_device, tmp_path, recwarn):
    (path := tmp_path / "m.onnx").write_bytes(CONTENT)
    options = onnxruntime.SessionOptions()
    session = library.InferenceSession(str(path), options, ["CPUExecutionProvider"], [{}], unheard_of=1)
    assert isinstance(session, onnxruntime.InferenceSession)
    assert (session.device, session._model_path) == (any_device, str(path))
    assert session.get_session_options() is options
    assert list(session.get_provider_options()) == session.get_providers()
    assert session.run(["y"], {"x": X})[0].tolist() == [-1, -2, -3]
    assert not recwarn


def test_the_reference_stays_onnxruntimes_own(library, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(CONTENT)
    assert reference_session(path).get_providers() == ["CPUExecutionProvider"]


def test_what_is_ignored_draws_a_warning(any_device):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider are ignored"):
        InferenceSession(CONTENT, providers=[("CUDAExecutionProvider", {})], device=any_device)
    with pytest.warns(UserWarning, match="keyword 'devise'"):
        InferenceSession(CONTENT, device=any_device, devise="cuda")


def test_bound_memory_is_read_and_written_at_each_run(library):
    session, x, y = library.InferenceSession(CONTENT), X.copy(), np.zeros(3, np.float32)
    binding = library.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    binding.bind_output("z")
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert y.tolist() == (-x).tolist()
        assert binding.copy_outputs_to_cpu()[1].tolist() == (2 * x).tolist()


def test_an_output_stays_on_the_device_and_can_be_fed_again(any_device):
    session = InferenceSession(CONTENT, device=any_device)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", onnxruntime.OrtValue.ortvalue_from_numpy(X))
    binding.bind_output("z")
    for _ in range(3):
        session.run_with_iobinding(binding)
        binding.bind_ortvalue_input("x", result := binding.get_outputs()[0])
    assert (result.device_name(), result.numpy().tolist()) == (any_device.backend, [8, 16, 24])


def test_a_binding_that_does_not_fit_is_refused_before_anything_is_written(any_device):
    session, fitting = InferenceSession(CONTENT, device=any_device), any_device.zeros(3)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", fitting)
    binding.bind_ortvalue_output("z", any_device.zeros(2))
    with pytest.raises(ValueError, match=r"'z' is float32\[3\], but is bound to float32\[2\]"):
        session.run_with_iobinding(binding)
    assert fitting.tolist() == [0, 0, 0]
    with pytest.raises(ck.UnsupportedError, match="'cuda' cannot be bound by its address"):
        binding.bind_input("x", "cuda", 0, np.float32, [3], 4096)
