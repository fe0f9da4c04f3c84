"""Random numbers, which are the same on every Caulk device, though not the same as on PyTorch's own."""

import math
from collections.abc import Callable
from typing import Any

import torch

from caulk._graph.builder import Tensor, insertion_points, ops, scan, sort, top_k, total
from caulk._lang import dtypes
from caulk._lang.dtypes import BOOL, FLOAT64, INT32, INT64, UINT64, DType
from caulk._lang.library.random import random, random_normal
from caulk._lang.source import func
from caulk._lang.values import Number
from caulk._runtime.layout import Layout, Sizes
from caulk._torch.dtypes import TORCH_DTYPES
from caulk._torch.elementwise import computed, converted, in_memory_order, provided, widened, working_dtype
from caulk._torch.private import aten
from caulk._torch.rules import DESCRIPTIONS, Result, decomposes, lowers


def uniform(shape: Sizes, dtype: DType, seed: Tensor, stream: int = 0) -> Tensor:
    """In [0, 1), with 24 random bits, or 48 for float64. A seed gives independent `stream`s."""
    counter = ops.reshape(ops.arange(math.prod(shape)), shape)
    first = ops.uniform(seed + 2 * stream if stream else seed, counter)
    if dtype != FLOAT64:
        return first
    return (
        ops.astype(first, dtype) + ops.astype(ops.uniform(seed + (2 * stream + 1), counter), dtype) * 2.0**-24
    )


def standard_normal(shape: Sizes, dtype: DType, seed: Tensor) -> Tensor:
    """By Box and Muller's transform."""
    radius = ops.apply("sqrt", -2 * ops.apply("log", 1 - uniform(shape, dtype, seed)))
    return radius * ops.apply("cos", 2 * math.pi * uniform(shape, dtype, seed, 1))


def _in_each_part(draw: Callable[..., Tensor], result: Result, *args: Any, seed: Tensor) -> Tensor:
    pairs = draw(Result(dtypes.real_dtype(result.dtype), Layout.packed((2, *result.shape))), *args, seed=seed)
    return ops.from_parts(pairs[0], pairs[1])


@lowers(aten.rand, aten.rand_like)
def _rand(result: Result, *_: Any, seed: Tensor, **__: Any) -> Tensor:
    if dtypes.is_complex(result.dtype):
        return _in_each_part(_rand, result, seed=seed)
    found = uniform(result.shape, result.dtype, seed)
    if not dtypes.is_half(result.dtype):
        return found
    steps = 2.0 ** (11 if result.dtype == dtypes.FLOAT16 else 8)  # so that none rounds up to 1
    return ops.apply("floor", found * steps) / steps


@lowers(aten.uniform)
def _between(result: Result, x: Tensor, low: float = 0, high: float = 1, *, seed: Tensor) -> Tensor:
    if low > high:
        raise RuntimeError(f"uniform_ expects to return a [from, to) range, but found from={low} > to={high}")
    if dtypes.is_complex(result.dtype):
        return _in_each_part(_between, result, x, low, high, seed=seed)
    return ops.widened(_rand(result, seed=seed)) * float(high - low) + float(low)


@lowers(aten.randn, aten.randn_like)
def _randn(result: Result, *_: Any, seed: Tensor, **__: Any) -> Tensor:
    return (
        _normal(result, seed=seed)
        if dtypes.is_complex(result.dtype)
        else standard_normal(result.shape, result.dtype, seed)
    )


@lowers(aten.normal)
def _normal(result: Result, mean: Any = 0.0, std: Any = 1.0, *_: Any, seed: Tensor, **__: Any) -> Tensor:
    if not isinstance(std, Tensor) and std < 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {std}")
    if dtypes.is_complex(result.dtype):  # the parts share the variance
        if isinstance(std, Tensor) and dtypes.is_complex(std.dtype):
            raise RuntimeError("normal expects standard deviation to be non-complex")
        if isinstance(mean, Tensor):
            return _normal(result, 0.0, std, seed=seed) + mean
        return _in_each_part(_normal, result, mean, std * math.sqrt(0.5), seed=seed)
    unit = standard_normal(result.shape, result.dtype, seed)
    return computed(
        lambda x, centre, spread: x * spread + centre, working_dtype(result.dtype), unit, mean, std
    )


@lowers(aten.normal_functional)
def _normal_like(result: Result, x: Tensor, *moments: float, seed: Tensor) -> Tensor:
    return _normal(result, *moments, seed=seed)


@lowers(aten.bernoulli)
def _bernoulli(result: Result, x: Tensor, p: Any = None, *, seed: Tensor) -> Tensor:
    if isinstance(p, float) and not 0 <= p <= 1:
        raise RuntimeError(f"bernoulli expects p to be in [0, 1], but got p={p}")
    return uniform(result.shape, dtypes.FLOAT32, seed) < (x if p is None else p)


@lowers(aten.native_dropout)
def _dropout(results: Any, x: Tensor, p: float, train: bool | None, *, seed: Tensor) -> list[Tensor]:
    if train is False:
        return [x, ops.full(x.shape, True, dtypes.BOOL)]
    kept = uniform(x.shape, dtypes.FLOAT32, seed) >= p
    wide, scale = converted(x, working_dtype(x.dtype)), 1 / (1 - p) if p < 1 else 0.0
    return [in_memory_order(lambda x, kept: x * ops.astype(kept, x.dtype) * scale, wide, kept), kept]


def _inside(shape: Sizes, dtype: DType, seed: Tensor) -> Tensor:
    """Uniform, and neither 0 nor 1."""
    step = 2.0 ** (-48 if dtype == FLOAT64 else -24)
    return ops.apply("maximum", uniform(shape, dtype, seed), step / 4)


def _waiting_times(shape: Sizes, dtype: DType, seed: Tensor) -> Tensor:
    return -ops.apply("log1p", -_inside(shape, dtype, seed))


def _require(is_met: bool, expectation: str) -> None:
    if not is_met:
        raise RuntimeError(expectation)


@lowers(aten.exponential)
def _exponential(result: Result, x: Tensor, rate: float = 1.0, *, seed: Tensor) -> Tensor:
    _require(rate > 0, f"exponential_ expects lambda > 0.0, but found lambda={rate}")
    return _waiting_times(result.shape, result.dtype, seed) / float(rate)


@lowers(aten.geometric)
def _geometric(result: Result, x: Tensor, p: float, *, seed: Tensor) -> Tensor:
    _require(0 < p < 1, f"geometric_ expects p to be in (0, 1), but got p={p}")
    return ops.apply("ceil", _waiting_times(result.shape, result.dtype, seed) / -math.log1p(-p))


@lowers(aten.cauchy)
def _cauchy(result: Result, x: Tensor, median: float = 0.0, sigma: float = 1.0, *, seed: Tensor) -> Tensor:
    _require(sigma > 0, f"cauchy_ expects sigma > 0.0, but found sigma={sigma}")
    angle = math.pi * (_inside(result.shape, result.dtype, seed) - 0.5)
    return ops.apply("tan", angle) * float(sigma) + float(median)


@lowers(aten.log_normal)
def _log_normal(result: Result, x: Tensor, mean: float = 1.0, std: float = 2.0, *, seed: Tensor) -> Tensor:
    _require(std > 0, f"log_normal_ expects std > 0.0, but found std={std}")
    return ops.apply("exp", _normal(result, mean, std, seed=seed))


def _bits(shape: Sizes, draws: int, seed: Tensor) -> Tensor:
    """24 for each draw, up to 64."""
    found = ops.full(shape, 0, UINT64)
    for stream in range(draws):
        part = ops.astype(uniform(shape, dtypes.FLOAT32, seed, stream) * 2.0**24, INT32)
        found = found << 24 | ops.astype(part, UINT64)
    return found


def _whole_numbers(dtype: DType) -> tuple[int, int]:
    """The least and the most between which a dtype has them all."""
    if not dtypes.is_float(dtype):
        return (0, 1) if dtype == BOOL else dtypes.integer_range(dtype)
    most = 1 << {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}[dtype.name]
    return -most, most


def _integers(result: Result, low: int, high: int | None, seed: Tensor) -> Tensor:
    least, most = _whole_numbers(result.dtype)
    high = min(most + 1, 1 << 63) if high is None else high
    _require(low < high, f"random_ expects 'from' to be less than 'to', but got from={low} >= to={high}")
    if not dtypes.is_float(result.dtype):
        _require(least <= low and high <= most + 1, f"[{low}, {high}) is out of bounds for {result.dtype}")
    bits = _bits(result.shape, 2 if high - low <= 1 << 24 else 3, seed)
    return ops.astype(bits % (high - low) if high - low < 1 << 64 else bits, INT64) + low


@lowers(aten.randint)
def _randint(result: Result, *args: Any, seed: Tensor, **_: Any) -> Tensor:
    return _integers(result, args[0] if args[2:] else 0, args[-2], seed)


@lowers(aten.random, aten.randint_like)
def _random(result: Result, x: Tensor, *bounds: Any, seed: Tensor, **_: Any) -> Any:
    if any(isinstance(each, Tensor) for each in bounds):
        return NotImplemented
    return _integers(result, bounds[0] if bounds[1:] else 0, bounds[-1] if bounds else None, seed)


@lowers(aten.randperm)
def _permutation(result: Result, count: int, *, seed: Tensor, **_: Any) -> Tensor:
    _require(count - 1 <= _whole_numbers(result.dtype)[1], f"n is too large for {result.dtype}")
    return sort(_bits(result.shape, 3, seed))[1]


@lowers(aten.multinomial)
def _multinomial(
    result: Result, weights: Tensor, count: int, replacement: bool = False, *, seed: Tensor
) -> Tensor:
    """Without replacement, the first to finish a race in which each runs at its own rate."""
    _require(dtypes.is_float(weights.dtype), "multinomial only supports floating-point dtypes for input")
    _require(count > 0 and weights.shape[-1] > 0, "cannot sample n_sample <= 0 samples, or from nothing")
    _require(
        replacement or count <= weights.shape[-1],
        "cannot sample n_sample > prob_dist.size(-1) samples without replacement",
    )
    wide = widened(weights)
    whole = total(wide, -1)
    is_valid = (wide >= 0) & (whole > 0) & (whole < math.inf)
    wide = provided(is_valid, wide, "probabilities must be finite, not negative, and not all zero")
    if count == 1 or not replacement:
        return top_k(wide / whole / _waiting_times(wide.shape, wide.dtype, seed), count)[1]
    # A parallel sum may differ in its last bit across a weight of 0, which must never be drawn.
    edges = scan("maximum", ops.where(wide > 0, scan("add", wide, -1), 0), -1)
    return insertion_points(edges, (1 - uniform(result.shape, wide.dtype, seed)) * edges[..., -1:], False)


@decomposes(aten.rrelu_with_noise.default)
def _random_leak(
    x: Any, noise: Any, low: Any = 1 / 8, high: Any = 1 / 3, trains: bool = False, generator: Any = None
) -> Any:
    if not trains:
        return aten.leaky_relu(x, (low + high) / 2)
    return x * noise.copy_(x.new_empty(x.shape).uniform_(low, high, generator=generator).where(x <= 0, 1))


decomposes(aten.rrelu_with_noise_.default)(lambda x, *rest: x.copy_(_random_leak(x, *rest)))


@func
def _gamma(shape: Number, seed: Number, counter: Number) -> Number:
    """By Marsaglia and Tsang's method. A shape below 1 is drawn as one above, and scaled down."""
    scale = (1 - shape.dtype(random(seed, counter))) ** (1 / shape) if shape < 1 else shape.dtype(1)
    centre, found = shape + (2 / 3 if shape < 1 else -1 / 3), shape.dtype(-1)
    while found < 0 and 0 < shape < math.inf:
        normal, chance = random_normal(seed + 1, counter, shape.dtype), 1 - random(seed + 2, counter)
        seed += 2
        step = normal / math.sqrt(9 * centre)
        excess = step * (3 + step * (3 + step))  # of the cube of 1 + step
        if math.log(chance) < 0.5 * normal * normal + centre * (3 * math.log1p(step) - excess):
            found = centre * (1 + step) ** 3
    return scale * found if found >= 0 else shape if shape >= 0 else shape.dtype(math.nan)


@func
def _poisson(rate: Number, seed: Number, counter: Number) -> Number:
    """By counting arrivals, or for a high rate by Hörmann's transformed rejection."""
    found = rate.dtype(-1)
    if rate < 10:
        time = rate.dtype(0)
        while time < rate:
            time -= math.log(1 - rate.dtype(random(seed, counter)))
            found, seed = found + 1, seed + 1
        return max(found, 0)
    b = 0.931 + 2.53 * math.sqrt(rate)
    a, area = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4)
    while found < 0 and rate < math.inf:
        u, v = rate.dtype(random(seed, counter)) - 0.5, 1 - rate.dtype(random(seed + 1, counter))
        edge, seed = 0.5 - abs(u), seed + 2
        k = math.floor((2 * a / edge + b) * u + rate + 0.43)
        height = math.log(v * area / (a / (edge * edge) + b))
        if k >= 0 and height <= k * math.log(rate) - rate - math.lgamma(k + 1):
            found = k
    return rate if found < 0 else found


def _drawn(function: Any, x: Tensor, seed: Tensor) -> Tensor:
    return ops.map_elements(function, x.dtype, x, seed, ops.reshape(ops.arange(x.size), x.shape))


DESCRIPTIONS[aten._standard_gamma.default] = lambda shapes, *_: torch.empty_like(shapes)


@lowers(aten._standard_gamma)
def _standard_gamma(result: Result, shapes: Tensor, *_: Any, seed: Tensor) -> Tensor:
    least = torch.finfo(TORCH_DTYPES[result.dtype]).tiny
    return ops.apply("maximum", _drawn(_gamma, widened(shapes), seed), least)


@lowers(aten.poisson)
def _counts(result: Result, rates: Tensor, *_: Any, seed: Tensor) -> Tensor:
    """In float64, since the test for rejection subtracts numbers as large as the rate."""
    return _drawn(_poisson, provided(rates >= 0, converted(rates, FLOAT64), "a rate is negative"), seed)


@decomposes(aten._sample_dirichlet)
def _dirichlet(shapes: Any, generator: Any = None) -> Any:
    draws, limits = aten._standard_gamma(shapes, generator), torch.finfo(shapes.dtype)
    return (draws / draws.sum(-1, keepdim=True)).clamp(limits.tiny, 1 - limits.eps / 2)
