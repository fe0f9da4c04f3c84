"""Checks and times every plan for some products, beside the planner's estimate and the peer.

python tools/sweep_matmul.py DEVICE KIND:MxNxK[:t]...

KIND is a dtype or tf32; `:t` transposes B. The estimates in `caulk._kernels.matmul` are fitted to this.
"""

import multiprocessing
import os
import sys

import numpy as np

import caulk as ck
from caulk._bench.measuring import compare, device_clock
from caulk._bench.peers import torch_on
from caulk._kernels.matmul.candidates import candidate_plans
from caulk._kernels.matmul.problem import Operand, Problem
from caulk._kernels.matmul.sink import Plain

MOST_PLANS = int(os.environ.get("MOST_PLANS", 10))


def label(plan):
    if hasattr(plan, "inner"):
        return f"{type(plan).__name__}{getattr(plan, 'parts', '')} {label(plan.inner)}"
    fields = vars(getattr(plan, "multiplier", plan)) | vars(plan)
    name = type(getattr(plan, "multiplier", plan)).__name__.removesuffix("Multiplier")
    sizes = "/".join(str(each) for each in fields.values() if type(each) is int)
    return f"{type(plan).__name__} {name} {sizes}"


def prepare(spec, case, fill):
    device, (kind, sizes, *transposed) = ck.device(spec), case.split(":")
    m, n, k = map(int, sizes.split("x"))
    dtype = np.dtype("float32" if kind == "tf32" else kind)
    accumulator = np.dtype({"float64": "float64", "int8": "int32"}.get(kind, "float32"))
    a, b = fill(device, (m, k), dtype), fill(device, (n, k) if transposed else (k, n), dtype)
    arrays = a, b.T if transposed else b, device.empty((m, n), accumulator if kind == "int8" else dtype)
    operands = (Operand(each.dtype, each._layout) for each in arrays)
    problem = Problem(*operands, accumulator, "tf32" if kind == "tf32" else None)
    plans = [(plan.clocks(problem, device.target), plan) for plan in candidate_plans(problem, device.target)]
    return device, arrays, sorted(plans, key=lambda pair: pair[0])[:MOST_PLANS]


def compile_plan(spec, case, position):
    """Fills the disk cache."""
    device, arrays, plans = prepare(spec, case, lambda device, shape, dtype: device.empty(shape, dtype))
    with device.record():
        for _, plan in plans[position : position + 1]:
            plan.launch(*arrays, Plain(), ())


@ck.kernel
def scatter_noise(out, seed, scale):
    i = ck.global_id(0)
    out[i] = (ck.random(seed, i) + ck.random(seed + 1, i) + ck.random(seed + 2, i) - 1.5) * scale


def noise(device, shape, dtype):
    array = device.empty(shape, dtype)
    scatter_noise.over(array.size)(array.reshape(-1), shape[0], 60.0 if dtype.kind == "i" else 2.0)
    return array


def sweep(spec, case):
    device, (a, b, out), plans = prepare(spec, case, noise)
    rows = slice(None, None, max(len(a) // 13, 1))
    expected = a[rows].numpy().astype(np.float64) @ b.numpy().astype(np.float64)
    clocks, errors = [], []
    for _, plan in plans:
        out[...] = 77
        plan.launch(a, b, out, Plain(), ())
        errors.append(
            np.linalg.norm(out[rows].numpy().astype(np.float64) - expected) / np.linalg.norm(expected)
        )
        clocks.append(device_clock(device, lambda plan=plan: plan.launch(a, b, out, Plain(), ())))
    if (peer := torch_on(device)) and a.dtype != np.int8:
        peer.torch.backends.cuda.matmul.allow_tf32 = case.startswith("tf32")
        x, y = (
            peer.tensor(a.numpy()),
            peer.tensor(b.T.numpy()).T if case.endswith(":t") else peer.tensor(b.numpy()),
        )
        clocks.append(peer.clock(lambda: x @ y))
    times = compare(*clocks, rounds=3, round_seconds=0.004)
    print(f"{spec} {case}: last {times[-1] * 1e6:.1f} µs")
    for (estimate, plan), seconds, error in zip(plans, times, errors, strict=False):
        print(
            f"{seconds * 1e6:10.1f} µs {times[-1] / seconds:5.2f}× {estimate:9.0f} {error:.0e}",
            label(plan),
            flush=True,
        )


if __name__ == "__main__":
    spec, *cases = sys.argv[1:]
    with multiprocessing.get_context("spawn").Pool(min(os.cpu_count(), 12)) as pool:
        pool.starmap(compile_plan, [(spec, case, at) for case in cases for at in range(MOST_PLANS)], 1)
    for case in cases:
        sweep(spec, case)
