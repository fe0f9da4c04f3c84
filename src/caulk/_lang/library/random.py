"""A counter-based generator: Threefry-2×32 with 20 rounds (Salmon and others, 2011)."""

from typing import Any

from numpy import float32

from caulk._errors import CompileError
from caulk._ir.builder import word
from caulk._ir.nodes import Value
from caulk._lang import dtypes
from caulk._lang.builtins.bits import typed_integer
from caulk._lang.context import Builtin, Context
from caulk._lang.convert import as_number, weak_fits, words_of
from caulk._lang.dtypes import UINT32
from caulk._lang.source import func, routine
from caulk._lang.values import Host, Number, Typed, is_weak_float

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


@func
def threefry(key: Number, counter: Number) -> Number:
    schedule = (key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY)
    a, b = counter[0] + key[0], counter[1] + key[1]
    for injection in (1, 2, 3, 4, 5):
        for rotation in _ROTATIONS[(injection - 1) % 2]:
            a += b
            b = (b << rotation | b >> 32 - rotation) ^ a
        a += schedule[injection % 3]
        b += schedule[(injection + 1) % 3] + injection
    return a, b


@routine
def uniform(seed: Number, counter: Number) -> Number:
    return float32(threefry(seed, counter)[0] >> 8) * 2.0**-24


def _as_64_bits(context: Context, value: Any) -> list[Value]:
    """Two words, made without 64-bit arithmetic where the number is narrower."""
    builder, value = context.builder, as_number(value)
    if isinstance(value, int | Host) and not is_weak_float(value):
        if not weak_fits(context, value, dtypes.INT64) and not weak_fits(context, value, dtypes.UINT64):
            raise CompileError("random() takes integers of at most 64 bits")
        if isinstance(value, int):
            return [word(value), word(value >> 32)]
        host = context.kernel.host
        return [host.on_device(each, UINT32) for each in (value, host.compute("{} >> 32", value))]
    typed = typed_integer(context, value, "random")
    words = words_of(context, typed)
    if len(words) == 2:
        return words
    is_signed = dtypes.is_signed(typed.dtype)
    return [words[0], builder.apply("ShiftRightArithmetic", words[0], 31) if is_signed else word(0)]


@Builtin
def random(context: Context, seed: Any, counter: Any) -> Any:
    """random(seed, counter): a uniform float32 in [0, 1), the same on every device."""
    pairs = [tuple(Typed(half, UINT32) for half in _as_64_bits(context, each)) for each in (seed, counter)]
    return context.call(uniform, *pairs)
