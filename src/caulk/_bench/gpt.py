"""Training steps of the GPT, optimiser included, beside the fastest of PyTorch's modes."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caulk._bench.measuring import Clock, Measurement, check, host_clock, race
from caulk._bench.peers import Torch, torch_on
from caulk._errors import CaulkError
from caulk._gpt import model
from caulk._gpt.model import Size
from caulk._gpt.optimiser import Recipe
from caulk._gpt.ranks import Ranks
from caulk._gpt.trainer import MOST_STEPS_AT_ONCE, Trainer, initial_state
from caulk._graph.tracing.grad import grad
from caulk._runtime.array.device import Device

MODELS = {
    "default": (Size(), Recipe(precision="float32")),
    "6×384": (Size(layers=6, heads=6, width=384, context=256), Recipe(batch=64, precision="bfloat16")),
}
PEER_MODES = {"PyTorch, CUDA graph": False, "torch.compile, CUDA graph": True}
_VOCABULARY = 65


def measure(device: Device) -> Iterator[Measurement]:
    has_units = device.target._multiplies_in_hardware("bfloat16")
    for name in MODELS if has_units else ["default"]:
        yield _steps(device, name, torch_on(device))


def _steps(device: Device, name: str, peer: Torch | None) -> Measurement:
    """Wall time, with Caulk's batches drawn and uploaded as in training; PyTorch keeps one on the device."""
    size, recipe = MODELS[name]
    tokens = np.random.default_rng(0).zipf(1.5, 1 << 20) % _VOCABULARY
    trainer = Trainer(device, size, _VOCABULARY, recipe, initial_state(size, _VOCABULARY, 0), Ranks())
    count = 2 if device.target.schedule != "large" else MOST_STEPS_AT_ONCE if name == "default" else 20
    peers = _peer_clocks(peer, trainer, name, tokens, count) if peer else {}
    before = trainer.validation_loss(tokens)
    label, kilotokens = f"GPT step, {name}, {recipe.precision}", count * recipe.batch * size.context / 1e3
    whole = race(label, host_clock(lambda: trainer.train(tokens, 0, count)), peers, kilotokens, "k tokens/s")
    if not trainer.validation_loss(tokens) < before:
        raise CaulkError(f"the {name} GPT did not learn, so it is not timed")
    peer_seconds = whole.peer_seconds and whole.peer_seconds / count
    return replace(whole, seconds=whole.seconds / count, peer_seconds=peer_seconds)


def _peer_clocks(
    peer: Torch, trainer: Trainer, name: str, tokens: NDArray[Any], count: int
) -> dict[str, Clock]:
    """First checks Caulk's gradient against PyTorch's."""
    from caulk._bench import gpt_twin

    (size, recipe), weights = MODELS[name], {key: each.numpy() for key, each in trainer.weights.items()}
    windows = tokens[: recipe.batch * (size.context + 1)].reshape(recipe.batch, -1)
    found = grad(model.loss)(trainer.weights, size, windows.astype(np.int32), dtype=trainer.dtype)
    twin = gpt_twin.as_parameters(weights, peer.device)
    gpt_twin.loss(twin, size, peer.tensor(windows)).backward()
    for key, each in twin.items():
        tolerance = 1e-4 if recipe.precision == "float32" else 5e-2
        check(f"the gradient of {key}", found[key].numpy(), each.grad.cpu().numpy(), tolerance)

    def clock(step: Callable[[], Any]) -> Clock:
        def steps() -> None:
            for _ in range(count):
                step()
            peer.torch.cuda.synchronize()

        return host_clock(steps)

    clocks = {}
    for mode, compiled in PEER_MODES.items():
        parameters = gpt_twin.as_parameters(weights, peer.device)
        try:
            step = gpt_twin.graphed_step(parameters, size, recipe, peer.tensor(windows), compiled=compiled)
        except RuntimeError as error:  # torch.compile needs Triton and a C compiler
            print(f"caulk: left out {mode}: {str(error).splitlines()[0]}", file=sys.stderr)
        else:
            clocks[mode] = clock(step)
    return clocks
