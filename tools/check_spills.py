"""Hands the library's products, attention and convolutions to a GPU's own compiler, and counts the spills.

Usage: python tools/check_spills.py [--opencl] [--work NAME]... [--dtype NAME]... GPU...

Nothing is executed. It fails if any kernel spills. With --opencl, Intel's ocloc compiles OpenCL C.
"""

import argparse
import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from compare_code import ROOT, NotingDriver, device_with

import caulk as ck
from caulk import ops

_SPILLS = r"(?:Spill Count=|Spilled VGPRs=|TMU Spills=|STP Count=|spilled around )(\d+)"
_INSTRUCTIONS = r"(?:Instruction Count|Instructions)=(\d+)"
# What Intel's OpenCL driver has, of the features that Caulk uses through OpenCL.
_IN_OPENCL = """
    int8 int16 int64 storage8 storage16 float16 float16_rounding multiply_high float_controls long_loops
    buffer_float32_atomic_exchange shared_float32_atomic_exchange
"""


def product(device, dtype):
    ck.matmul(device.empty((2048, 1024), dtype), device.empty((1024, 2048), dtype))


def odd_products(device, dtype):
    for rows, depth, columns in ((1, 1024, 4096), (8, 512, 512), (64, 8192, 64), (1001, 999, 1003)):
        ck.matmul(device.empty((rows, depth), dtype), device.empty((depth, columns), dtype))
    for rows in (1, 4, 2048):
        x, weights = device.empty((rows, 768), dtype), device.empty((3072, 768), dtype)
        ck.jit(lambda x, weights, bias: ops.gelu(x @ weights.T + bias))(x, weights, device.empty(3072, dtype))
    ck.matmul(device.empty((2048, 768), dtype).T, device.empty((2048, 3072), dtype))


def attention(device, dtype):
    ops.attention(*(device.empty((4, 16, 1024, 64), dtype) for _ in range(3)), causal=True)


def attention_gradients(device, dtype):
    for depth in (64, 128):
        operands = [device.empty((4, 16, 1024, depth), dtype) for _ in range(3)]
        ck.jit(ck.grad(lambda given: ops.sum(ops.attention(*given, causal=True))))(operands)


def decoding(device, dtype):
    for depth in (64, 128):
        query, *cache = (device.empty((1, 16, length, depth), dtype) for length in (1, 4096, 4096))
        ops.attention(query, *cache, key_length=device.zeros((), np.int32))


def convolution(device, dtype):
    ops.conv(device.empty((8, 128, 56, 56), dtype), device.empty((128, 128, 3, 3), dtype), padding=1)


def other_convolutions(device, dtype):
    for channels, filters, groups in (
        (3, (64, 3, 7, 7), 1),
        (64, (64, 64, 3, 3), 1),
        (96, (96, 1, 3, 3), 96),
    ):

        def loss(given, groups=groups):
            return ops.sum(ops.conv(*given, stride=2, padding=1, groups=groups) ** 2)

        ck.jit(ck.grad(loss))([device.empty((8, channels, 56, 56), dtype), device.empty(filters, dtype)])


WORK = {
    each.__name__: each
    for each in (
        product,
        odd_products,
        attention,
        attention_gradients,
        decoding,
        convolution,
        other_convolutions,
    )
}


class SavingDriver(NotingDriver):
    def load(self, executable):
        is_text = isinstance(executable.code, str)
        name = f"{len(list(self._folder.iterdir())):02}-{executable.name}.{'cl' if is_text else 'spv'}"
        (self._folder / name).write_bytes(executable.code.encode() if is_text else executable.code)
        return name


def through_opencl(target):
    features = frozenset(each for each in target.features if each in _IN_OPENCL.split())
    limits = replace(target.limits, group_items=256, subgroup_size=1)
    return replace(target, language="opencl", version=(1, 2), features=features, limits=limits, matrices=())


def spills(gpu, target, work, dtype):
    with tempfile.TemporaryDirectory() as folder:
        WORK[work](device_with(target, SavingDriver(Path(folder))), dtype)
        command = [ROOT / "tools/drivers/vendor-compile", gpu, *sorted(Path(folder).glob("[0-9]*"))]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    for line in done.stdout.splitlines()[:-1]:
        path, _, said = line.partition(": ")
        count, size = max(map(int, re.findall(_SPILLS, said)), default=0), re.search(_INSTRUCTIONS, said)
        length = f", {size[1]} instructions" if size else ""
        print(f"{gpu} {work} {dtype} {Path(path).stem}: {count} spills{length}", flush=True)
        yield count


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("gpus", nargs="+", metavar="GPU")
    parser.add_argument("--work", action="append", choices=WORK)
    parser.add_argument("--dtype", action="append", choices=("float32", "float16"))
    parser.add_argument("--opencl", action="store_true")
    options, total = parser.parse_args(), 0
    for gpu in options.gpus:
        target = through_opencl(ck.target(gpu)) if options.opencl else ck.target(gpu)
        for work in options.work or WORK:
            for dtype in options.dtype or ("float32", "float16"):
                total += sum(spills(gpu, target, work, dtype))
    raise SystemExit(total > 0)


if __name__ == "__main__":
    main()
