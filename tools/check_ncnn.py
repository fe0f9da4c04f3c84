"""Runs a small network through ncnn's Vulkan back end under `caulk exec`, at three precisions.

The results must be those of ncnn's CPU code, and every module that reached the driver must pass spirv-val.
It needs PyPI's ncnn, which bypasses the layer if VK_DRIVER_FILES is set.

Usage: python tools/check_ncnn.py [OPTION OF caulk exec]...
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

# Each is a kind, a name, the numbers of inputs and outputs, their names, and numbered settings.
LAYERS = """\
Input in 0 1 in
Convolution first 1 1 in a 0=32 1=3 4=1 5=1 6=864 9=1
Split fork 1 2 a a1 a2
Convolution second 1 1 a1 b 0=32 1=3 4=1 5=1 6=9216
BinaryOp sum 2 1 b a2 c 0=0
ConvolutionDepthWise depthwise 1 1 c d 0=32 1=3 3=2 4=1 5=1 6=288 7=32
GroupNorm groups 1 1 d e 0=4 1=32 2=0.001 3=0
Swish swish 1 1 e f
Convolution pointwise 1 1 f g 0=64 1=1 5=1 6=2048
Pooling pool 1 1 g h 0=0 1=2 2=2
Reshape rows 1 1 h i 0=64 1=64
LayerNorm norm 1 1 i j 0=64 1=0.001 2=0
Split twice 1 2 j j1 j2
Gemm scores 2 1 j1 j2 k 0=0.1 3=1
Softmax softmax 1 1 k l 0=1 1=1
InnerProduct head 1 1 l out 0=10 1=1 2=640""".splitlines()
WEIGHTS = (32, 27), (32, 288), (32, 9), (64, 32), (10, 64)  # of the layers that have any: outputs, inputs
FLOAT32_FOLLOWS = bytes(4)
TOLERANCES = {"float32": 1e-5, "float16 storage": 1e-2, "float16 arithmetic": 1e-2}


def write_network(folder, random):
    blobs = sum(int(layer.split()[3]) for layer in LAYERS)
    (folder / "net.param").write_text("\n".join(["7767517", f"{len(LAYERS)} {blobs}", *LAYERS, ""]))
    with (folder / "net.bin").open("wb") as file:
        for outputs, inputs in WEIGHTS:
            weights = random.standard_normal(outputs * inputs + outputs) / inputs**0.5  # and then the biases
            file.write(FLOAT32_FOLLOWS + weights.astype(np.float32).tobytes())


def infer(folder, image, precision, *, on_vulkan):
    import ncnn

    net = ncnn.Net()
    net.opt.use_vulkan_compute, net.opt.use_bf16_storage = on_vulkan, False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = precision != "float32"
    net.opt.use_fp16_arithmetic = precision == "float16 arithmetic"
    if on_vulkan:
        net.set_vulkan_device(0)
    net.load_param(str(folder / "net.param"))
    net.load_model(str(folder / "net.bin"))
    extractor = net.create_extractor()
    extractor.input("in", ncnn.Mat(image).clone())
    return np.array(extractor.extract("out")[1])


def compare(folder):
    random = np.random.default_rng(0)
    write_network(folder, random)
    image = random.standard_normal((3, 32, 32), np.float32)
    expected = infer(folder, image, "float32", on_vulkan=False)
    for precision, tolerance in TOLERANCES.items():
        error = abs(infer(folder, image, precision, on_vulkan=True) - expected).max()
        print(f"{precision}: the error is {error:.1e} in {abs(expected).max():.2f}", flush=True)
        assert error < tolerance * abs(expected).max()


def main(options):
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "caulk",
            "exec",
            *options,
            "--",
            sys.executable,
            __file__,
            "--in",
            folder,
        ]
        subprocess.run(command, env=os.environ | {"CAULK_DUMP": folder}, check=True)
        if not (modules := list(Path(folder).glob("*.spv"))):
            sys.exit("ncnn never met the layer")
        for module in modules:
            subprocess.run(["spirv-val", "--target-env", "vulkan1.3", module], check=True)
        print(f"All {len(modules)} modules pass spirv-val.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--in"]:
        compare(Path(sys.argv[2]))
    else:
        main(sys.argv[1:])
