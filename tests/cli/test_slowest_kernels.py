"""`caulk run --slowest`."""

import re
import sys

import numpy as np
import pytest
import support


def test_the_slowest_kernels_of_one_run_are_listed_in_order(tmp_path):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["" : 17]>
        g (float[64, 64] x) => (float[64, 64] y) { p = MatMul(x, x)  y = Softmax(p) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.eye(64, dtype=np.float32))
    arguments = "m.onnx", "--input", "x=x.npy", "--device", "check", "--slowest", 9
    printed = support.run_tool(sys.executable, "-m", "caulk", "run", *arguments, cwd=tmp_path)
    rows = re.findall(r"^kernel +([\d,.]+) ms +(\d+)%  \w+-[0-9a-f]{12}  1 × ", printed, re.MULTILINE)
    assert len(rows) == printed.count("\nkernel ") >= 2
    times = [float(time.replace(",", "")) for time, _ in rows]
    assert times == sorted(times, reverse=True)
    assert abs(sum(int(share) for _, share in rows) - 100) <= len(rows)
