"""Runs IREE and wgpu, which know nothing of Caulk, on int64 data under `caulk exec`.

Each must equal NumPy, and no module that reached the driver may declare Int64.

Usage: python tools/check_layer_clients.py PYTHON [OPTION OF caulk exec]...
where PYTHON has numpy, wgpu, iree-base-compiler and iree-base-runtime installed.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

MLIR = """
func.func @main(%a: tensor<256xi64>, %b: tensor<256xi64>) -> tensor<256xi64> {
  %product = arith.muli %a, %b : tensor<256xi64>
  %quotient = arith.divsi %a, %b : tensor<256xi64>
  %sum = arith.addi %product, %quotient : tensor<256xi64>
  return %sum : tensor<256xi64>
}
"""
WGSL = """
@group(0) @binding(0) var<storage, read_write> a: array<i64>;
@group(0) @binding(1) var<storage, read_write> b: array<i64>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
  a[id.x] = a[id.x] * b[id.x] + a[id.x] / b[id.x];
}
"""


def with_iree(a, b):
    from iree import compiler

    flags = ["--iree-vulkan-target=ampere"]
    code = compiler.compile_str(MLIR, target_backends=["vulkan-spirv"], extra_args=flags)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.vmfb").write_bytes(code)
        np.save(Path(folder, "a.npy"), a)
        np.save(Path(folder, "b.npy"), b)
        options = "--device=vulkan --module=main.vmfb --input=@a.npy --input=@b.npy --output=@c.npy"
        runner = Path(sys.executable).with_name("iree-run-module")
        subprocess.run([runner, *options.split()], cwd=folder, stdout=subprocess.DEVNULL, check=True)
        return np.load(Path(folder, "c.npy"))


def with_wgpu(a, b):
    os.environ["WGPU_BACKEND_TYPE"] = "Vulkan"
    import wgpu

    device = wgpu.gpu.request_adapter_sync().request_device_sync(required_features=["shader-int64"])
    buffers = [device.create_buffer_with_data(data=each, usage="STORAGE|COPY_SRC") for each in (a, b)]
    stage = {"module": device.create_shader_module(code=WGSL), "entry_point": "main"}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    entries = [{"binding": at, "resource": {"buffer": each}} for at, each in enumerate(buffers)]
    encoder = device.create_command_encoder()
    work = encoder.begin_compute_pass()
    work.set_pipeline(pipeline)
    work.set_bind_group(
        0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
    )
    work.dispatch_workgroups(len(a) // 64)
    work.end()
    device.queue.submit([encoder.finish()])
    return np.frombuffer(device.queue.read_buffer(buffers[0]), np.int64)


CLIENTS = {"iree": with_iree, "wgpu": with_wgpu}


def compute(client):
    rng = np.random.default_rng(1)
    a, b = rng.integers(-(2**63), 2**63, 256), rng.integers(1, 2**40, 256)
    np.testing.assert_array_equal(CLIENTS[client](a, b), a * b + (a - np.fmod(a, b)) // b)


def check(client, python, options):
    from caulk import spirv

    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "caulk", "exec", "-v", *options, "--", python, __file__, client]
        done = subprocess.run(
            command, env=os.environ | {"CAULK_DUMP": folder}, stderr=subprocess.PIPE, text=True
        )
        dumped = [spirv.inspect(path).capabilities for path in Path(folder).iterdir()]
    emulated = done.stderr.count("has int64 emulated")
    passed = done.returncode == 0 and emulated > 0 and not any("Int64" in each for each in dumped)
    print(
        f"{client}: {'passed' if passed else 'FAILED'}; int64 emulated in {emulated} of {len(dumped)} modules"
    )
    if not passed:
        print(done.stderr)
    return passed


if __name__ == "__main__":
    if sys.argv[1] in CLIENTS:
        compute(sys.argv[1])
    else:
        results = [check(client, sys.argv[1], sys.argv[2:]) for client in CLIENTS]
        sys.exit(not all(results))
