"""Convolution and pooling with their gradients, against NumPy taking one tap at a time."""

import random
from functools import partial
from typing import NamedTuple

import numpy as np

import caulk as ck
from caulk import ops


class Case(NamedTuple):
    shape: tuple  # of the images
    outputs: int
    taps: tuple
    stride: tuple
    padding: tuple
    dilation: tuple
    groups: int = 1
    dtype: str = "float32"

    @property
    def settings(self):
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}


def draw(seed):
    g = random.Random(seed)
    rank, groups = g.choice([1, 2, 2, 3]), g.choice([1, 1, 1, 2, 3, 8])
    taps, stride, dilation = (tuple(g.choice(among) for _ in range(rank)) for among in _CHOICES)
    padding = tuple((g.randrange(n), g.randrange(n)) if g.random() < 0.7 else (0, 0) for n in taps)
    sizes = ((n - 1) * d + g.randint(1, 60 // rank**2) for n, d in zip(taps, dilation, strict=True))
    channels, outputs = (groups * g.choice([1, 1, 3, 4, 8, 13, 24, 40]) for _ in range(2))
    dtype = g.choice(["float32", "float32", "float16", "float64"])
    return Case((g.randint(1, 3), channels, *sizes), outputs, taps, stride, padding, dilation, groups, dtype)


_CHOICES = [1, 2, 3, 3, 5], [1, 1, 2, 3, 4], [1, 1, 1, 2, 3]


def _taps(case, x, fill):
    """The padded images, the index that crops them again, and each tap with the index of what it sees."""
    padded = np.pad(x.astype(np.float64), ((0, 0), (0, 0), *case.padding), constant_values=fill)
    crop = (..., *(slice(pair[0], pair[0] + n) for pair, n in zip(case.padding, x.shape[2:], strict=True)))
    axes = list(zip(padded.shape[2:], case.taps, case.stride, case.dilation, strict=True))
    views = {
        tap: (..., *(slice(k * d, n - (t - 1 - k) * d, s) for k, (n, t, s, d) in zip(tap, axes, strict=True)))
        for tap in np.ndindex(case.taps)
    }
    return padded, crop, views


def noise(shape, dtype):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def convolution_by_numpy(case, x, weights):
    """The result, a gradient for it, and from that the gradients of the images and the weights."""
    padded, crop, views = _taps(case, x, 0)

    def split(array, axis=1):
        return array.reshape(*array.shape[:axis], case.groups, array.shape[axis] // case.groups, -1)

    filters = {tap: split(weights[(..., *tap)], 0).astype(np.float64) for tap in views}
    shape = len(x), len(weights), *padded[views[(0,) * len(case.taps)]].shape[2:]
    y = sum(filters[tap] @ split(padded[view]) for tap, view in views.items()).reshape(shape)
    given, by_x, by_weights = noise(shape, x.dtype), np.zeros(padded.shape), np.zeros(weights.shape)
    for tap, view in views.items():
        by_x[view] += (filters[tap].mT @ split(given)).reshape(by_x[view].shape)
        by_weights[(..., *tap)] = (split(given) @ split(padded[view]).mT).sum(0).reshape(weights.shape[:2])
    return y, given, by_x[crop], by_weights


def assert_close(results, expected, case):
    tolerance = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "float64": 1e-12}[case.dtype]
    for result, wanted in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, case.dtype), case
        error = np.abs(result.numpy().astype(np.float64) - wanted).max()
        assert error <= tolerance * np.abs(wanted).max(), case


def check_convolution(device, case):
    x = noise(case.shape, case.dtype)
    weights = noise((case.outputs, x.shape[1] // case.groups, *case.taps), case.dtype)
    y, given, *gradients = convolution_by_numpy(case, x, weights)

    def run(x, weights, given):
        def convolve(operands):
            return ops.conv(*operands, groups=case.groups, **case.settings)

        return convolve((x, weights)), *ck.grad(lambda pair: ops.sum(convolve(pair) * given))((x, weights))

    assert_close(ck.jit(run)(*map(device.array, (x, weights, given))), (y, *gradients), case)


def check_pooling(device, case, channels_last=False):
    """The elements are few enough in kind to tie."""
    x = noise(case.shape, case.dtype).round(1)
    padded, crop, views = _taps(case, x, -np.inf)
    seen = np.stack([padded[view] for view in views.values()])
    given, expected = noise(seen.shape[1:], x.dtype), []
    for chosen in (seen == seen.max(0), seen > -np.inf):
        shares, by_x = chosen / chosen.sum(0), np.zeros(padded.shape)
        for view, share in zip(views.values(), shares, strict=True):
            by_x[view] += share * given
        expected += [(np.where(chosen, seen, 0) * shares).sum(0), by_x[crop]]

    def run(x, given):
        for pool, options in ((ops.max_pool, {}), (ops.average_pool, {"count_padding": False})):
            pool = partial(pool, **case.settings, **options)
            yield pool(x, case.taps)
            yield ck.grad(lambda x, pool=pool: ops.sum(pool(x, case.taps) * given))(x)

    images = ops.moveaxis(device.array(np.moveaxis(x, 1, -1)), -1, 1) if channels_last else device.array(x)
    assert_close(ck.jit(lambda *both: tuple(run(*both)))(images, device.array(given)), expected, case)


def check(seed, device):
    case = draw(seed)
    if seed % 4:
        check_convolution(device, case)
    else:  # with no dilation, no window is all padding
        check_pooling(device, case._replace(dilation=(1,) * len(case.taps)), seed % 8 == 0)
