"""The language's arithmetic on NumPy scalars. It shares no code with the compiler."""

import math
from contextvars import ContextVar

import ml_dtypes
import numpy as np

BOOL, FLOAT32, FLOAT64 = map(np.dtype, (np.bool_, np.float32, np.float64))
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16), FLOAT32, FLOAT64]
DTYPES = [BOOL, *INTEGERS, *FLOATS]
_SMALLEST_NORMAL = {dtype: float(ml_dtypes.finfo(dtype).tiny) for dtype in FLOATS}
FLUSHED = ContextVar("the types whose subnormals may flush", default=FLOATS)


class Unspecified(Exception):
    """The interface allows an item more than one result."""


def promoted(a, b):
    """None where the two may not be mixed."""
    if a == b or BOOL in (a, b):
        return a if b == BOOL else b
    if a in FLOATS or b in FLOATS:
        return FLOAT64 if FLOAT64 in (a, b) else FLOAT32
    both = np.promote_types(a, b)
    return both if both in INTEGERS else None


def specified(value):
    if value.dtype in FLUSHED.get() and 0 < abs(float(value)) < _SMALLEST_NORMAL[value.dtype]:
        raise Unspecified("a subnormal may flush to zero")
    return value


def convert(value, dtype):
    if not isinstance(value, np.generic):
        return specified(dtype.type(value))
    if value.dtype in FLOATS and dtype in INTEGERS:
        number, limits = float(value), np.iinfo(dtype)
        return dtype.type(0 if math.isnan(number) else int(min(max(number, limits.min), limits.max)))
    return specified(np.array(value).astype(dtype)[()])


def apply(function, dtype, *operands):
    operands = [convert(each, dtype) for each in operands]
    is_choice = function in (np.minimum, np.maximum)
    if is_choice and dtype in FLOATS and not any(operands) and len({each.tobytes() for each in operands}) > 1:
        raise Unspecified("either zero is the least")
    if function in (np.remainder, np.floor_divide) and dtype in FLOATS:
        specified(np.fmod(*operands))  # which both start from
    return specified(function(*operands))


def bitcast(value, dtype):
    result = np.array(value).view(dtype)[()]
    if value != value:
        raise Unspecified("a NaN may have any bits")
    return specified(result)


def precisely(function, dtype, *operands):
    """The result of an operation that a device may round less well, from a wider float."""
    wider = np.longdouble if dtype == FLOAT64 else np.float64
    return specified(dtype.type(function(*(wider(convert(each, dtype)) for each in operands))))


def unsigned_bits(value):
    return int(value) % (1 << 8 * value.itemsize)


def interesting_values(random, dtype, count):
    """Edge values, small ones, and ones of every size."""
    if dtype == BOOL:
        return random.random(count) < 0.5
    if dtype in INTEGERS:
        bits = 8 * dtype.itemsize
        powers = np.uint64(1) << random.integers(0, bits, count, np.uint64)
        edges = (powers.view(np.int64) + random.integers(-1, 2, count)) * random.choice([-1, 1], count)
        spread = random.integers(-(2**63), 2**63, count) >> random.integers(64 - bits, 64, count)
        kinds = [edges, spread, spread, random.integers(-3, 9, count)]
    else:
        limits = ml_dtypes.finfo(dtype)
        sizes = [0, 0.5, 1, 2.5, 2.0**31, 2.0**32, 2.0**63, float(limits.max), math.inf, math.nan]
        edges = random.choice(sizes + [5e-324] * (dtype == FLOAT64), count) * random.choice([-1, 1], count)
        spread = random.standard_normal(count) * 2.0 ** random.integers(-4, min(limits.maxexp, 70), count)
        kinds = [edges, spread, random.standard_normal(count) * 4, random.integers(-300, 300, count) / 2]
    return np.choose(random.integers(0, len(kinds), count), kinds).astype(dtype)
