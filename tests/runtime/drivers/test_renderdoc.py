"""Captures, read back by RenderDoc's own tool."""

import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
import support

import caulk as ck


@pytest.fixture
def lavapipe():
    support.tool("renderdoccmd")
    return ck.device(support.require_device("vulkan:llvmpipe"))


def _read(capture):
    """The name on each dispatch with its pipeline's, the names of all objects, and the data."""
    text = capture.with_suffix(".zip.xml")
    support.run_tool("renderdoccmd", "convert", "-f", capture, "-o", text, "-c", "zip.xml")
    names, dispatches, label, pipeline = {}, [], None, None
    for chunk in ElementTree.parse(text).iter("chunk"):
        fields = {each.get("name"): each.text for each in chunk.iter()}
        if chunk.get("name") == "vkSetDebugUtilsObjectNameEXT":
            names[fields["Object"]] = fields["ObjectName"]
        label, pipeline = fields.get("pLabelName", label), fields.get("pipeline", pipeline)
        if chunk.get("name") == "vkCmdDispatch":
            dispatches.append((label, names[pipeline]))
    with zipfile.ZipFile(capture.with_suffix(".zip")) as blobs:
        return dispatches, set(names.values()), [blobs.read(name) for name in blobs.namelist()]


@ck.kernel
def brighten(pixels, gains):
    pixels[ck.global_id(0)] *= gains[ck.global_id(0)]


def test_a_block_is_captured_with_its_names_and_its_data(lavapipe, tmp_path):
    start = np.arange(100, dtype=np.float32)
    pixels, gains = lavapipe.array(start), lavapipe.array(np.full(100, 2, np.float32))
    brighten.over(100)(pixels, gains)
    with lavapipe.record() as recording:
        brighten.over(100)(pixels, gains)
    with lavapipe.capture(tmp_path / "block.rdc"):
        brighten.over(100)(pixels, gains)
        recording.replay()
    brighten.over(100)(pixels, gains)
    dispatches, names, data = _read(tmp_path / "block.rdc")
    assert dispatches == [("brighten", "brighten")] * 2
    assert names >= {"pixels", "gains"}
    assert any((2 * start).tobytes() in blob for blob in data)
    np.testing.assert_array_equal(pixels.numpy(), 16 * start)


def test_uploads_copies_and_clears_are_captured(lavapipe, tmp_path):
    values = np.arange(100, dtype=np.float32) + 0.25
    with lavapipe.capture(tmp_path / "moves.rdc"):
        lavapipe.zeros(100)[...] = lavapipe.array(values)
    _, _, data = _read(tmp_path / "moves.rdc")
    text = (tmp_path / "moves.zip.xml").read_text()
    assert all(f">{label}<" in text for label in ("clear", "copy"))
    assert any(values.tobytes() in blob for blob in data)


def test_the_environment_captures_a_whole_program(lavapipe, script, tmp_path):
    source = "double.over(4)(np.ones(4, np.float32), np.ones(4, np.float32))"
    assert not script(source, CAULK_DEVICE=lavapipe.spec, CAULK_RENDERDOC="whole.rdc").stderr
    dispatches, names, _ = _read(tmp_path / "whole.rdc")
    assert dispatches == [("double", "double")]
    assert names >= {"source", "result"}


def test_what_cannot_be_captured_is_refused_beforehand(lavapipe, check, tmp_path, monkeypatch):
    with pytest.raises(ck.UnsupportedError, match="Vulkan"):
        check.capture(tmp_path / "a.rdc")
    with pytest.raises(ValueError, match="cannot be written"), lavapipe.capture(tmp_path / "absent/a.rdc"):
        pytest.fail("the block ran")
    monkeypatch.setattr("caulk._runtime.drivers.vulkan.journal.RENDERDOC_LAYER", "VK_LAYER_that_is_absent")
    with pytest.raises(ck.DeviceError, match="apt install renderdoc"), lavapipe.capture(tmp_path / "a.rdc"):
        pytest.fail("the block ran")
