"""Keeps a model on a device, and takes steps with one replay each."""

from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import caulk as ck
from caulk import ops
from caulk._gpt import model
from caulk._gpt.model import Size
from caulk._gpt.optimiser import Recipe, State, step_factors, update
from caulk._gpt.ranks import Ranks
from caulk._integers import ceil_div

Shapes = dict[str, tuple[int, ...]]
MOST_STEPS_AT_ONCE = 100
_MOST_VALIDATION_BATCHES = 16
_NARROWEST_FOR_BFLOAT16 = 256  # a narrower model is limited by its launches, not by arithmetic


def by_name(flat: Any, shapes: Shapes) -> dict[str, Any]:
    """Views of a NumPy or Caulk array that holds all of the weights end to end."""
    ends = np.cumsum([prod(shape) for shape in shapes.values()]).tolist()
    return {
        name: flat[end - prod(shape) : end].reshape(shape)
        for (name, shape), end in zip(shapes.items(), ends, strict=True)
    }


def initial_state(size: Size, vocabulary: int, seed: int) -> State:
    weights = np.concatenate(
        [each.ravel() for each in model.initial_weights(size, vocabulary, seed).values()]
    )
    return State(weights, np.zeros_like(weights), np.zeros_like(weights))


def product_dtype(precision: str, size: Size, device: ck.Device) -> Any:
    if precision == "auto":
        has_units = device.target._policy.has_many_registers and device.target._multiplies_in_hardware(
            "bfloat16"
        )
        precision = "bfloat16" if has_units and size.width >= _NARROWEST_FOR_BFLOAT16 else "float32"
    return np.dtype(ck.bfloat16 if precision == "bfloat16" else ck.float32)


def _random_words(seed: int, done: int, steps: int, each: int) -> NDArray[np.uint64]:
    """A step's randomness comes from the seed and its number alone, so a resumed run repeats it."""
    blocks = ceil_div(each, 4)  # the generator gives four words for each value of its counter
    generator = np.random.Philox(seed, counter=done * blocks)
    return generator.random_raw((steps, 4 * blocks))[:, :each]


class Trainer:
    """What a step needs from the host is uploaded for many steps at once, and picked on the device."""

    def __init__(
        self, device: ck.Device, size: Size, vocabulary: int, recipe: Recipe, state: State, ranks: Ranks
    ) -> None:
        self.state = State(*map(device.array, state))
        self.dtype = product_dtype(recipe.precision, size, device)
        self._shapes = model.weight_shapes(size, vocabulary)
        self.weights = by_name(self.state.weights, self._shapes)
        self._size, self._recipe, self._ranks = size, recipe, ranks
        self._rows = ranks.share(recipe.batch)
        self._windows = device.zeros((MOST_STEPS_AT_ONCE, len(self._rows), size.context + 1), ck.int32)
        self._factors = device.zeros((MOST_STEPS_AT_ONCE, 3))
        self._seeds = device.zeros(MOST_STEPS_AT_ONCE, ck.uint32)
        self._losses = device.zeros(MOST_STEPS_AT_ONCE)
        self._cursor = device.zeros((), ck.int32)
        self._whole_step = ck.jit(lambda: self._update(self._gradient()))
        self._step_halves = ck.jit(self._gradient), ck.jit(self._update)
        self._loss = ck.jit(
            lambda windows: model.loss(self.weights, size, windows, dtype=self.dtype), device=device
        )

    def _current(self, table: Any) -> Any:
        return ops.take(table, self._cursor, axis=0)

    def _gradient(self) -> Any:
        drop = model.dropout(self._recipe.dropout, self._current(self._seeds), self._rows.start)
        loss, gradients = ck.value_and_grad(model.loss)(
            self.weights, self._size, self._current(self._windows), dtype=self.dtype, drop=drop
        )
        self._losses[...] = ops.where(ops.arange(MOST_STEPS_AT_ONCE) == self._cursor, loss, self._losses)
        return ops.concat(list(gradients.values()), axis=None)

    def _update(self, gradient: Any) -> None:
        decaying = sum(prod(shape) for shape in self._shapes.values() if len(shape) > 1)
        update(self.state, gradient, self._current(self._factors), self._recipe.clip, decaying)
        self._cursor += 1

    def train(self, tokens: NDArray[Any], done: int, count: int) -> NDArray[np.float32]:
        """Takes the `count` steps after the first `done`, and gives their losses."""
        steps = np.arange(done + 1, done + count + 1)
        windows = sliding_window_view(tokens, self._size.context + 1)
        draws = _random_words(self._recipe.seed, done, count, self._recipe.batch + 1)
        self._windows[:count] = windows[draws[:, self._rows] % len(windows)]
        self._seeds[:count] = draws[:, -1] >> 32
        self._factors[:count] = step_factors(self._recipe, steps)
        self._cursor[...] = 0
        if self._ranks.count > 1:
            return self._train_together(count)
        for _ in steps:
            self._whole_step()
        return self._losses[:count].numpy()

    def _train_together(self, count: int) -> NDArray[np.float32]:
        share, (gradient, apply) = np.float32(len(self._rows) / self._recipe.batch), self._step_halves
        for _ in range(count):
            apply(self._ranks.sum(gradient().numpy() * share))
        # Devices round differently, so their weights would drift apart.
        self.state.weights[...] = self._ranks.from_first(self.state.weights.numpy())
        return self._ranks.sum(self._losses[:count].numpy() * share)

    def validation_loss(self, tokens: NDArray[Any]) -> float:
        """On windows that are evenly spread over the tokens, and the same each time."""
        windows, batch = sliding_window_view(tokens, self._size.context + 1), self._recipe.batch
        count = min(ceil_div(len(tokens), batch * self._size.context), _MOST_VALIDATION_BATCHES)
        starts = np.linspace(0, len(windows) - 1, count * batch).astype(np.int64).reshape(count, batch)
        losses = [self._loss(windows[each[self._rows]].astype(np.int32)) for each in starts]
        mine = np.array([sum(map(float, losses)) / count * len(self._rows) / batch])
        return float(self._ranks.sum(mine)[0])
