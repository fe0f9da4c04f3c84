"""Each scanning and sorting kernel against NumPy. `tools/sweep.py sorts` tries many more shapes."""

import os
import subprocess
import sys
from operator import add

import numpy as np
import pytest
import support
from numpy.testing import assert_allclose, assert_array_equal
from random_sorts import awkward, check_argsort, check_scan, check_sort, check_top_k, stable_order

import caulk as ck
from caulk import ops
from caulk._kernels.scan.lookback import Lookback
from caulk._kernels.scan.team import Teams
from caulk._kernels.scan.tiles import Tiling, scan_tiles

GPUS = {spec: (spec, None) for spec in support.gpu_specs()}
SETUPS = {"cpu": ("vulkan:llvmpipe", None), "large": ("check", None)} | GPUS


@pytest.fixture(params=SETUPS.values(), ids=SETUPS.keys())
def gpu(request):
    spec, profile = request.param
    return ck.device(support.require_device(spec), profile)


@pytest.fixture
def lavapipe():
    return ck.device(support.require_device(support.SOFTWARE["lavapipe"]))


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((70, 3), 1, "int8"), ((9, 520), 1, "float16"), ((9001,), 0, "int64"), ((600, 260), 0, "float32")],
)
def test_scans(gpu, shape, axis, dtype):
    check_scan(gpu, shape, axis, dtype)


@pytest.mark.parametrize(("shape", "dtype"), [((2, 4500), "float32"), ((3, 200), "int64")])
def test_sorts(gpu, shape, dtype):
    check_argsort(gpu, awkward(shape, dtype), 1, True)


@pytest.mark.parametrize("dtype", [bool, "int8", "uint16", "float16", ck.bfloat16, "uint64", "float64"])
def test_each_kind_of_key(lavapipe, dtype):
    check_sort(lavapipe, awkward((45, 7), dtype), 0, np.dtype(dtype).itemsize == 2)


@pytest.mark.parametrize(("driver", "profile"), [("swiftshader", "pi5"), ("pocl", "minimal")])
def test_tiles_on_small_devices(driver, profile):
    device = ck.device(support.require_device(support.SOFTWARE[driver]), profile)
    check_scan(device, (2, 5004), 1, "float32")
    check_sort(device, awkward((200,), "float16"), 0, True)


def test_ballots_in_subgroups_of_sixteen(lavapipe):
    script = (
        f"import random_sorts as t; device = t.ck.device({lavapipe.spec!r}, 'pi5')\n"
        "assert device.limits.subgroup_size == 16\n"
        "t.check_sort(device, t.awkward((500,), 'int16'), 0, False)"
    )
    paths = os.pathsep.join(sys.path)
    environment = os.environ | {"LP_NATIVE_VECTOR_WIDTH": "512", "PYTHONPATH": paths}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_a_group_whose_predecessors_never_run_gets_the_same_bits(native):
    teams, tiles = Teams(add, 4, 1), 30
    a = np.random.default_rng(0).standard_normal((1, 8 * tiles), np.float32)

    def scan_from(first):
        out, board = native.zeros(a.shape), native.zeros((2, tiles, 1, 2), np.uint32)
        plan = np.float32(0), Tiling(teams, 2, 1), Lookback(teams, 2, 3)
        scan_tiles.over(4 * (tiles - first), 4)(a, out, board, np.int32([first]), *plan)
        return out.numpy()[0]

    together = scan_from(0)
    assert_allclose(together, a.cumsum(), atol=1e-4)
    assert_array_equal(scan_from(tiles - 1), np.concatenate([np.zeros(8 * tiles - 8), together[-8:]]))


def test_a_replay_starts_afresh(lavapipe):
    device = ck.device(lavapipe.spec, "pi5")
    x, out = device.zeros(3000, np.int16), device.zeros(3000, np.int32)
    step = ck.jit(lambda: out.__setitem__(..., ops.cumulative_sum(ops.argsort(x), dtype=np.int32)))
    with device.record() as recording:
        step()
    for seed in range(2):
        x[...] = a = awkward(x.shape, x.dtype, seed)
        recording.replay()
        assert_array_equal(out.numpy(), stable_order(a, 0, False).cumsum())


@pytest.mark.parametrize(
    ("shape", "dtype", "largest", "k"),
    [((2, 5001), "float32", True, 7), ((2, 5001), "float32", True, 0), ((1, 4100), "uint8", False, 200)],
)
def test_top_k(lavapipe, shape, dtype, largest, k):
    check_top_k(lavapipe, awkward(shape, dtype), 1, largest, k)


def test_top_k_takes_nothing_from_past_a_ragged_end(lavapipe):
    a = np.full((2, 5001), -np.inf, np.float32)
    a[:, -1] = 1
    check_top_k(lavapipe, a, 1, True, 7)


def test_top_k_refuses_a_bad_count(lavapipe):
    for k in (-1, 4):
        with pytest.raises(ValueError, match=f"an axis of size 3 has no top {k}"):
            ops.top_k(lavapipe.zeros(3), k)
    with pytest.raises(TypeError):
        ops.top_k(lavapipe.zeros(3), 1.5)
