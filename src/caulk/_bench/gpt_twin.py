"""The GPT in PyTorch, to check and to race."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from caulk._gpt.model import Size, Weights
from caulk._gpt.optimiser import BETAS, EPSILON, Recipe


def as_parameters(weights: Weights, device: Any = "cpu") -> Weights:
    return {name: torch.tensor(each, device=device, requires_grad=True) for name, each in weights.items()}


def loss(weights: Weights, size: Size, windows: Any) -> Any:
    def normed(x: Any, name: str) -> Any:
        return functional.layer_norm(x, x.shape[-1:], weights[name])

    x = functional.embedding(windows[:, :-1], weights["tokens"]) + weights["positions"]
    for layer in range(size.layers):
        projected = normed(x, f"{layer}.attention_norm") @ weights[f"{layer}.query_key_value"]
        parts = (each.unflatten(-1, (size.heads, -1)).transpose(1, 2) for each in projected.chunk(3, -1))
        attended = functional.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + attended.transpose(1, 2).flatten(2) @ weights[f"{layer}.mix"]
        hidden = normed(x, f"{layer}.feed_norm") @ weights[f"{layer}.expand"]
        x = x + functional.gelu(hidden, approximate="tanh") @ weights[f"{layer}.contract"]
    logits = normed(x, "final_norm") @ weights["head"].T
    return functional.cross_entropy(logits.flatten(0, 1).float(), windows[:, 1:].flatten())


def adamw(weights: Weights, recipe: Recipe, **options: Any) -> Any:
    groups = [
        {"params": [each for each in weights.values() if each.ndim == rank], "weight_decay": decay}
        for rank, decay in ((2, recipe.weight_decay), (1, 0))
    ]
    return torch.optim.AdamW(groups, recipe.learning_rate, BETAS, EPSILON, **options)


def graphed_step(
    weights: Weights, size: Size, recipe: Recipe, windows: Any, *, compiled: bool
) -> Callable[[], Any]:
    """One CUDA graph of a whole step, with the fused optimiser inside it."""
    optimiser = adamw(weights, recipe, fused=True, capturable=True)
    compute = torch.compile(loss, fullgraph=True, dynamic=False) if compiled else loss

    def step() -> None:
        optimiser.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, recipe.precision == "bfloat16", cache_enabled=False):
            value = compute(weights, size, windows)
        value.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), recipe.clip, foreach=True)
        optimiser.step()

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        step()
    graph.kept_alive = step  # with it, the tensors that the graph works on
    return graph.replay  # type: ignore[no-any-return]
