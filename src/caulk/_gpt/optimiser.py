"""AdamW with warm-up, decay and clipping, on weights that lie end to end in one array."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caulk import ops

BETAS = 0.9, 0.99
EPSILON = 1e-8
_LAST_RATE = 0.01  # of the highest


@dataclass(frozen=True)
class Recipe:
    """How to train. Nothing here depends on where a run stops, so a run can be extended."""

    batch: int = 32
    learning_rate: float = 1e-3
    warmup_steps: int = 100
    decay_steps: int = 50_000
    weight_decay: float = 0.01
    clip: float = 1.0
    dropout: float = 0.0
    precision: str = "auto"
    seed: int = 0


class State(NamedTuple):
    weights: Any
    averages: Any  # of the gradients
    average_squares: Any


def learning_rates(recipe: Recipe, steps: NDArray[np.int64]) -> NDArray[np.float64]:
    """For steps that count from 1: up in a straight line, and then down half a cosine."""
    decayed = np.clip((steps - recipe.warmup_steps) / recipe.decay_steps, 0, 1)
    falling = _LAST_RATE + (1 - _LAST_RATE) * (1 + np.cos(np.pi * decayed)) / 2
    return np.asarray(recipe.learning_rate * np.minimum(steps / max(recipe.warmup_steps, 1), falling))


def step_factors(recipe: Recipe, steps: NDArray[np.int64]) -> NDArray[np.float32]:
    """Each step's size and epsilon, with Adam's corrections folded in, and what decay leaves of a weight."""
    rates, correction = learning_rates(recipe, steps), np.sqrt(1 - BETAS[1] ** steps)
    sizes = rates * correction / (1 - BETAS[0] ** steps)
    return np.stack([sizes, EPSILON * correction, 1 - rates * recipe.weight_decay], axis=1).astype(np.float32)


def update(state: State, gradient: Any, factors: Any, clip: float, decaying: int) -> None:
    """One step, in place. Only the first `decaying` weights decay."""
    step_size, epsilon, decay = factors
    if clip:
        gradient = gradient * ops.minimum(clip / (ops.sqrt(ops.sum(gradient * gradient)) + 1e-6), 1)
    state.averages[...] = BETAS[0] * state.averages + (1 - BETAS[0]) * gradient
    state.average_squares[...] = BETAS[1] * state.average_squares + (1 - BETAS[1]) * gradient * gradient
    kept = ops.where(ops.arange(gradient.size) < decaying, decay, 1)
    change = step_size * state.averages / (ops.sqrt(state.average_squares) + epsilon)
    state.weights[...] = state.weights * kept - change
