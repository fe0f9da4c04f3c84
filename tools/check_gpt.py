"""Compares the default GPT's loss and gradients with PyTorch's, which must be installed.

    python tools/check_gpt.py [DEVICE[,PROFILE]]...

Under a profile, a Vulkan device's modules also go through that vendor's compiler.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import caulk as ck
from caulk._bench import gpt_twin
from caulk._gpt import model
from caulk._gpt.optimiser import Recipe
from caulk._gpt.ranks import Ranks
from caulk._gpt.trainer import Trainer, initial_state

SETUPS = ["opencl:pocl", "vulkan:swiftshader", "vulkan:llvmpipe,rx6600", "vulkan:llvmpipe,pi5"]
TOLERANCE = 1e-4
SIZE, VOCABULARY = model.Size(), 65


def worst_error(device: ck.Device) -> float:
    """Of the loss and of each gradient, relative to its largest element, after a step of training."""
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=(32, SIZE.context + 1))
    trainer = Trainer(device, SIZE, VOCABULARY, Recipe(), initial_state(SIZE, VOCABULARY, 0), Ranks())
    trainer.train(tokens.ravel(), 100, 1)
    loss, gradients = ck.value_and_grad(model.loss)(trainer.weights, SIZE, tokens.astype(np.int32))
    twin = gpt_twin.as_parameters({name: each.numpy() for name, each in trainer.weights.items()})
    expected = gpt_twin.loss(twin, SIZE, torch.from_numpy(tokens))
    expected.backward()
    pairs = [(loss, expected.detach()), *((gradients[name], each.grad) for name, each in twin.items())]
    return float(np.max([np.abs(a.numpy() - b.numpy()).max() / b.abs().max() for a, b in pairs]))


def check(setup: str) -> bool:
    spec, _, profile = setup.partition(",")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CAULK_DUMP"] = folder
        error = worst_error(ck.device(spec, profile or None))
        print(f"{setup}: the worst error is {error:.1e}", flush=True)
        modules = sorted(Path(folder).glob("*.spv")) if profile else []
        compiler = Path(__file__).parent / "drivers" / "vendor-compile"
        return error <= TOLERANCE and (not modules or not subprocess.call([compiler, profile, *modules]))


if __name__ == "__main__":
    results = [check(setup) for setup in sys.argv[1:] or SETUPS]
    sys.exit(not all(results))
