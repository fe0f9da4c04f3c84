"""The README's kernel, and the examples of the page on products, run as they are printed."""

import re
import runpy

import numpy as np
import support

import caulk as ck


def run_blocks(page, tmp_path, select, **names):
    blocks = re.findall(r"```python\n(.*?)```", (support.ROOT / page).read_text(), re.S)
    (path := tmp_path / "example.py").write_text("\n".join(block for block in blocks if select in block))
    return runpy.run_path(str(path), names)


def test_the_first_kernel(spec, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CAULK_DEVICE", spec)
    run_blocks("README.md", tmp_path, "histogram")
    assert capsys.readouterr().out == "[2. 2. 2. 2.]\n"


def test_the_product_block(any_device, tmp_path):
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 40, 40)).astype(np.float32)
    arrays = {"a": any_device.array(a), "b": any_device.array(b), "best": any_device.zeros(40)}
    run_blocks("docs/matmul.md", tmp_path, "best_scores", ck=ck, **arrays)
    np.testing.assert_array_equal(arrays["best"].numpy(), (a @ b).max(1))
