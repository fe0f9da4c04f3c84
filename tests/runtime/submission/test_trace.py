"""CAULK_TRACE."""

import json
from itertools import pairwise

import pytest

PROGRAM = """
    from caulk._runtime.submission import timeline

    @ck.kernel
    def grind(x):
        for _ in range(20_000):
            x[ck.global_id(0)] = x[ck.global_id(0)] * 0.5 + 1

    gpu = ck.device()
    x, y = gpu.array(np.ones(64, np.float32)), gpu.zeros(64)
    with gpu.record() as recording:
        double.over(64)(x, y)
    for _ in range(3):
        recording.replay()
    assert y.numpy().tolist() == [2] * 64
    print(*(f"{each.name} {each.launches}" for each in timeline.start().take_kernel_times()))
    grind.over(64 if gpu.backend != "check" else 0)(x)  # still running at exit
"""


def _run(script, tmp_path, spec):
    assert script(PROGRAM, CAULK_DEVICE=spec, CAULK_TRACE="trace.json").stdout == "double 3\n"
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    return [event for event in events if event["ph"] == "X"]


def test_a_trace_holds_compiles_copies_and_kernels_in_order(script, tmp_path, spec):
    slices = _run(script, tmp_path, spec)
    compiles = {each["name"]: each for each in slices if each["cat"] == "compile"}
    assert compiles.keys() >= {"lower double", "load double", "lower grind", "load grind"}
    work = [each for each in slices if each["cat"] != "compile"]
    names = [each["name"] for each in work if each["name"] not in ("clear", "download")]
    assert names == ["upload", "double", "double", "double", "grind"]
    assert work[0]["args"] == {"bytes": 256}
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(work))
    grind = next(each for each in work if each["name"] == "grind")
    assert grind["dur"] > 0
    assert grind["args"]["variant"] == compiles["load grind"]["args"]["variant"]


def test_the_check_device_is_traced_too(script, tmp_path):
    assert [each["name"] for each in _run(script, tmp_path, "check") if each["cat"] == "kernel"] == [
        "double"
    ] * 3


def test_a_file_that_cannot_be_written_is_an_error(tmp_path):
    from caulk._runtime.submission.timeline import Timeline

    with pytest.raises(ValueError, match=r"CAULK_TRACE names .* cannot be written"):
        Timeline(str(tmp_path / "absent/trace.json"))
