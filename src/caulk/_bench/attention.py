"""Attention in both directions, beside each of PyTorch's fused kernels."""

import runpy
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caulk import ops
from caulk._bench.measuring import Clock, Measurement, check, device_clock, host_clock, race
from caulk._bench.peers import Torch, torch_on
from caulk._kernels.attention import planner
from caulk._kernels.attention.backward import Upstream
from caulk._kernels.attention.inputs import Inputs, Masking
from caulk._runtime.array.device import Device

_EXAMPLE = Path(__file__).parents[3] / "examples/attention.py"  # which only a checkout has
_TOLERANCE = 2e-3


def measure(device: Device) -> Iterator[Measurement]:
    is_large = device.target._multiplies_in_hardware("float16")
    sizes, dtype = ((4, 16, 4096), "float16") if is_large else ((1, 4, 512), "float32")
    for depth, causal in ((64, False), (128, False), (128, True)):
        random = np.random.default_rng(depth)
        operands = [random.standard_normal((*sizes, depth), np.float32).astype(dtype) for _ in range(4)]
        yield from _measure(device, operands, causal)


def _expected(operands: list[NDArray[Any]], causal: bool) -> list[NDArray[Any]]:
    """The last head's result, and its three gradients."""
    q, k, v, gradient = (each[-1, -1].astype(np.float64) for each in operands)
    scale = q.shape[-1] ** -0.5
    weights = np.exp(q @ k.T * scale) * (np.tri(len(q)) if causal else 1)
    weights /= weights.sum(1, keepdims=True)
    by_score = weights * (gradient @ v.T - (gradient * (weights @ v)).sum(1, keepdims=True))
    return [weights @ v, by_score @ k * scale, by_score.T @ q * scale, weights.T @ gradient]


def _measure(device: Device, operands: list[NDArray[Any]], causal: bool) -> Iterator[Measurement]:
    (q, k, v, gradient), expected = map(device.array, operands), _expected(operands, causal)
    name = f"attention{', causal,' * causal} {q.dtype} {'×'.join(map(str, q.shape))}"
    work, peer = 4 * q.size * q.shape[2] / (1 + causal) / 1e9, torch_on(device)
    forward_peers, backward_peers = _peers(peer, operands, causal) if peer else ({}, {})

    check(name, ops.attention(q, k, v, causal=causal)[-1, -1].numpy(), expected[0], _TOLERANCE)
    library = device_clock(device, lambda: ops.attention(q, k, v, causal=causal))
    yield race(name, library, forward_peers, work, "GFLOP/s")

    out, *found = (device.empty(q.shape, q.dtype) for _ in range(4))
    shifts, log_totals, *scratch = (device.empty(q.shape[:-1]) for _ in range(4))
    inputs, options = Inputs(q, k, v, None, shifts, log_totals), (Masking(causal), q.shape[-1] ** -0.5)
    planner.forward(inputs, out, *options)
    backward = partial(planner.backward, inputs, Upstream(out, gradient, *scratch), found, *options)
    backward()
    for ours, wanted in zip(found, expected[1:], strict=True):
        check(name, ours[-1, -1].numpy(), wanted, _TOLERANCE)
    yield race(
        f"{name}, backward", host_clock(backward, device.synchronize), backward_peers, 2.5 * work, "GFLOP/s"
    )

    if _EXAMPLE.exists() and not causal:
        heads = (each.reshape(-1, *q.shape[2:]) for each in (q, k, v))
        example = partial(runpy.run_path(str(_EXAMPLE))["attention"], *heads)
        check(name, example()[-1].numpy(), expected[0], _TOLERANCE)
        yield race(
            f"{name}, the example", device_clock(device, example), {"the library": library}, work, "GFLOP/s"
        )


def _peers(
    peer: Torch, operands: list[NDArray[Any]], causal: bool
) -> tuple[dict[str, Clock], dict[str, Clock]]:
    """Going forward, and backward."""
    torch, (*inputs, gradient) = peer.torch, map(peer.tensor, operands)
    leaves, forward, backward = [each.detach().requires_grad_() for each in inputs], {}, {}

    def attend(backend: str, given: list[Any]) -> Any:
        with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, backend)):
            return torch.nn.functional.scaled_dot_product_attention(*given, is_causal=causal)

    for name, backend in (("cuDNN", "CUDNN_ATTENTION"), ("flash", "FLASH_ATTENTION")):
        with suppress(RuntimeError):  # PyTorch does not have each for every GPU
            forward[f"PyTorch {name}"] = peer.clock(partial(attend, backend, inputs))
            back = partial(torch.autograd.grad, attend(backend, leaves), leaves, gradient, retain_graph=True)
            backward[f"PyTorch {name}"] = host_clock(back, torch.cuda.synchronize)
    return forward, backward
