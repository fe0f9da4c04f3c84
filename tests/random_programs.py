"""Seeded programs of views and writes, whose arguments overlap: eager, `jit`, `grad` and NumPy agree.

Every number is a small integer, so each dtype is exact, and so are the gradients that differences give.
"""

import random

import numpy as np

import caulk as ck
from caulk import ops

LARGEST = 60  # so that float16 has every sum exactly
VIEWS = [
    lambda xp, x: x.T,
    lambda xp, x: x.mT,
    lambda xp, x: x[1:],
    lambda xp, x: x[:-1],
    lambda xp, x: x[..., ::2],
    lambda xp, x: x[::-1, None],
    lambda xp, x: x[0, ...],
    lambda xp, x: x.reshape(-1),
    lambda xp, x: xp.flip(x, axis=-1),
    lambda xp, x: xp.moveaxis(x, 0, -1),
    lambda xp, x: xp.permute_dims(x, tuple(range(x.ndim))[::-1]),
    lambda xp, x: xp.matrix_transpose(x),
    lambda xp, x: xp.reshape(x, (2, -1)),
    lambda xp, x: xp.expand_dims(x, axis=0),
    lambda xp, x: xp.squeeze(x, axis=0),
    lambda xp, x: xp.unstack(x, axis=-1)[-1] if x.ndim > 1 else x,
    lambda xp, x: xp.asarray(x),
]
ARGUMENTS = [
    lambda x: x[:16].reshape(4, 4),
    lambda x: x[:16].reshape(4, 4),
    lambda x: x[:16].reshape(4, 4).T,
    lambda x: x[:32].reshape(4, 8)[::-1, ::2],
    lambda x: x[:4],
]


def random_step(choose, count, is_linear):
    """A function of a namespace and of the `count` values so far. It writes, or gives another value."""
    a, b = (choose.randrange(count) if choose.random() < 0.6 else count - 1 for _ in range(2))
    view, at = choose.choice(VIEWS), np.int32(choose.choice([[-2], [0], [1, 0], [-1, -2]]))

    def assign(xp, v):
        v[a][...] = -v[b] if is_linear else v[b]  # `_written_by` cannot see an element assigned to itself

    def add(xp, v):
        v[a] += v[b] * 2

    def subtract(xp, v):
        v[a] -= v[b]

    def clear(xp, v):
        view(xp, v[a])[0] = 3

    def scatter(xp, v):
        v[a][at] = xp.sum(v[b], dtype=v[b].dtype)

    def bump(xp, v):
        v[a][..., at] += 1

    def multiply(xp, v):
        v[a][...] = v[a] @ v[b]

    linear = [
        *[lambda xp, v: view(xp, v[a])] * 6,
        *[assign, add, subtract, clear] * 2,
        lambda xp, v: v[a] - v[b],
        lambda xp, v: v[a] - xp.broadcast_to(v[b], v[a].shape),
        lambda xp, v: v[a].copy(),
        lambda xp, v: +v[a],
        lambda xp, v: v[a][at],
        lambda xp, v: xp.zeros_like(v[a]),
        lambda xp, v: xp.roll(v[a], 1, axis=0),
        lambda xp, v: xp.concat([v[a], v[b]]),
        lambda xp, v: xp.sum(v[a], axis=0, dtype=v[a].dtype),
        lambda xp, v: xp.cumulative_sum(v[a], axis=0, dtype=v[a].dtype),
        scatter,
        bump,
    ]
    others = [lambda xp, v: xp.max(v[a], axis=0), lambda xp, v: xp.where(v[a] > 2, v[a], v[b]), multiply]
    return choose.choice(linear if is_linear else linear + others)


def run(xp, steps, arguments):
    """The arguments, and every value."""
    values = list(arguments)
    for step in steps:
        result = step(xp, values)
        if result is not None:
            values.append(np.array(result, order="C") if xp is np and not is_view(result, values) else result)
    return values


def is_view(result, values):
    """Otherwise NumPy may lay it out in another order than Caulk, which decides what a reshape shares."""
    return any(np.shares_memory(result, each) for each in values)


class Program:
    def __init__(self, seed):
        choose = random.Random(seed)
        self.dtype = choose.choice(
            [np.float32, np.float32, np.float16, np.float64, np.int16, np.int32, np.int64]
        )
        self.has_gradient = np.dtype(self.dtype).itemsize > 2 and np.dtype(self.dtype).kind == "f"
        self.data = np.array(choose.choices(range(-9, 10), k=160), self.dtype)
        self.places = [(choose.choice([0, 1, 4, 16, 37, 70]), choose.choice(ARGUMENTS)) for _ in range(3)]
        self.shift, self.steps, length = choose.choice([1, 3, 48]), [], choose.randint(3, 12)
        while len(self.steps) < length:
            count = len(self.expected(0)[0])
            self.steps.append(random_step(choose, count, self.has_gradient))
            if not self._is_exact():
                self.steps.pop()

    def _is_exact(self):
        try:
            outcomes = [self.expected(shift) for shift in (0, self.shift)]
        except (ValueError, IndexError, TypeError):
            return False
        arrays = [each for values, memory in outcomes for each in (*values, memory)]
        return all(each.ndim and each.size and np.abs(each).max() < LARGEST for each in arrays)

    def arguments(self, memory, shift):
        return [view(memory[start + shift :]) for start, view in self.places]

    def expected(self, shift):
        memory = self.data.copy()
        return run(np, self.steps, self.arguments(memory, shift)), memory

    def expected_gradients(self):
        """Of `total`. An element is nudged as the first argument sees it, and not as the others do."""
        plain, nudged = self.data.copy(), self.data.copy()
        gradients = np.zeros(self.arguments(plain, 0)[0].shape)
        for at in np.ndindex(gradients.shape):
            plain[...], nudged[...] = self.data, self.data
            self.arguments(nudged, 0)[0][at] += 1
            gradients[at] = total(np, self._run_apart(plain, nudged)) - total(np, self.expected(0)[0])
        return gradients

    def _run_apart(self, plain, nudged):
        """The first argument lies in a memory of its own, and every write is copied to the other."""
        values = [self.arguments(nudged, 0)[0], *self.arguments(plain, 0)[1:]]
        for step in self.steps:
            written = self._written_by(step, values, plain, nudged)
            values = run(np, [step], values)
            plain[written[1]], nudged[written[0]] = nudged[written[1]], plain[written[0]]
        return values

    @staticmethod
    def _written_by(step, values, *memories):
        """Which elements of each memory it writes: those that it changes among numbers that all differ."""
        arrays, draw = [*memories, *values], np.random.default_rng(0).uniform
        saved = [each.copy() for each in arrays]
        for each in arrays:
            each[...] = draw(5, 6, each.shape)
        before = [each.copy() for each in memories]
        step(np, values)
        written = [old != new for old, new in zip(before, memories, strict=True)]
        for each, old in zip(arrays, saved, strict=True):
            each[...] = old
        return written


def total(xp, values):
    return sum(xp.sum(x * xp.reshape(xp.arange(x.size, dtype=x.dtype) % 3 + 1, x.shape)) for x in values)


def check(seed, device):
    """What is wrong, if anything."""
    program = Program(seed)
    memory, steps = device.array(program.data), program.steps
    enclosed = program.arguments(memory, 0)[1:]
    jitted, mixed = (
        ck.jit(lambda *given: run(ops, steps, given)),
        ck.jit(lambda x: run(ops, steps, [x, *enclosed])),
    )
    ways = [
        ("eager", 0, lambda *given: run(ops, steps, given)),
        *[("jit", shift, jitted) for shift in (0, program.shift)],
        *[("jit with enclosed arrays", 0, lambda first, *_: mixed(first))] * 2,
    ]
    both = ck.value_and_grad(lambda *given: total(ops, run(ops, steps, given)))
    ways += [("grad", 0, both), ("grad under jit", 0, ck.jit(both))] * program.has_gradient
    for name, shift, way in ways:
        memory[...] = program.data
        wanted, contents = program.expected(shift)
        wanted = [total(np, wanted), program.expected_gradients()] if "grad" in name else wanted
        found = [each.numpy() for each in (*way(*program.arguments(memory, shift)), memory)]
        for at, (ours, theirs) in enumerate(zip(found, [*wanted, contents], strict=True)):
            if ours.dtype != program.dtype or not np.array_equal(ours, theirs):
                return (
                    f"{name}: array {at} of {len(found)} is {ours.tolist()}, not {np.array(theirs).tolist()}"
                )
    return None
