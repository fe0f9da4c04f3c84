"""Writes an angle as a whole number of quarter turns and a wide rest of at most about π/4."""

import math
from typing import Any

from numpy import float32, int32, uint32

from caulk._lang.builtins.bits import instruction
from caulk._lang.builtins.maths import fma
from caulk._lang.builtins.python import unrolled
from caulk._lang.source import func
from caulk._lang.values import Number
from caulk._lower.routines.elementary.floats import as_int, entry, format_of, high_word, low_word
from caulk._lower.routines.elementary.tables import HALF_PI, HALF_PI_PIECES, TWO_OVER_PI
from caulk._lower.routines.elementary.wide import Wide, ordered_sum, product

_LEADING_ZEROS = 2  # words of 2/π before the point
_PLACES = tuple(map(uint32, (0,) * _LEADING_ZEROS + TWO_OVER_PI + (0,) * 7))  # padded for `_window`'s rows


@func
def quarter_turns(size: Number) -> Any:
    """The count, right modulo 4, and the rest. For infinity and NaN they mean nothing."""
    return _moderate(size) if size < 2.0 ** (format_of(size.dtype).precision // 2 - 2) else _huge(size)


@func
def _moderate(size: Number) -> Any:
    """Cody and Waite's way. The count and the pieces of π/2 are so short that their products are exact."""
    count, pieces = round(size * (2 / math.pi)), entry(HALF_PI_PIECES, size)
    first = ordered_sum(fma(count, -pieces[1], fma(count, -pieces[0], size)), count * -pieces[2])
    second = ordered_sum(first.head, count * -pieces[3])
    return as_int(count), ordered_sum(second.head, fma(count, -pieces[4], first.tail + second.tail))


@func
def _window(start: Number, length: int, rows: int) -> Any:
    """`length` words of 2/π from bit `start`, lowest first.

    They begin in one of `rows` rows of eight. Then each bit of the index halves the candidates.
    """
    words = _PLACES[: 8 + length]
    for row in unrolled(1, rows):
        words = _PLACES[8 * row : 8 * row + 8 + length] if start >= 256 * row else words
    for stride in (4, 2, 1):
        later, earlier = words[stride : 2 * stride + length], words[: stride + length]
        words = later if start & 32 * stride else earlier
    shift = start & 31
    return tuple(words[at] << shift | words[at + 1] >> 1 >> 31 - shift for at in unrolled(length))[::-1]


@func
def _add_product(total: Any, words: Any, factor: Number) -> Any:
    """total + words·factor, cut to the length of `total`. Carries fit: (2³² − 1)² + 2·(2³² − 1) < 2⁶⁴."""
    carry, result = uint32(0), total[:0]
    for addend, word in zip(total, words, strict=False):
        low = word * factor + carry
        result += (low + addend,)
        carry = (
            instruction("MultiplyHigh", uint32, word, factor) + uint32(low < carry) + uint32(result[-1] < low)
        )
    return result


@func
def _huge(size: Number) -> Any:
    """Payne and Hanek's way: multiplies the significand by just those bits of 2/π that matter modulo 4.

    No float32 is within 2⁻³⁰ of a multiple of π/2, nor a float64 within 2⁻⁶², so enough bits survive.
    """
    format, dtype = format_of(size.dtype), size.dtype
    exponent = (high_word(size) >> format.place) - (format.bias + format.precision - 1)  # of the last place
    start = exponent + (32 * _LEADING_ZEROS - 2)
    leading = high_word(size) & (1 << format.place) - 1 | 1 << format.place
    if dtype is float32:
        turns = _add_product((uint32(0),) * 3, _window(start, 3, 1), leading)
    else:
        window = _window(start, 6, 5)
        turns = _add_product((uint32(0),) * 6, window, low_word(size))
        turns = turns[:1] + _add_product(turns[1:], window, leading)
    # The top two bits count quarter turns. Reading what follows as signed rounds the count to nearest.
    count, top = int32(turns[-1] + (1 << 29) >> 30), int32(turns[-1] << 2) >> 2
    if dtype is float32:
        bits, digits = 16, (top >> 16, top & 0xFFFF, turns[1] >> 16, turns[1] & 0xFFFF, turns[0] >> 16)
    else:
        bits, digits = 32, (top, turns[4], turns[3], turns[2], turns[1])
    head, tail = dtype(digits[0]) * 2.0 ** (2 - bits), dtype(0)
    for place in unrolled(1, len(digits)):
        head, lost = ordered_sum(head, dtype(digits[place]) * 2.0 ** (2 - bits * (place + 1)))
        tail += lost
    half_pi = entry(HALF_PI, size)
    return count, product(Wide(head, tail), Wide(dtype(half_pi[0]), half_pi[1]))
