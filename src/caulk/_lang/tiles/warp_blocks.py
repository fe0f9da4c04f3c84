"""A warp's product of a 16-row block and an 8-column one, on whichever instruction the target has.

Operands are counted in *words*: 32 bits of packed elements, or one float64. Lane 4g + t holds, for
i = 0, 1, …, the word t + 4i of column g of B, and that word of rows g and g + 8 of A. Of the result it holds
columns 2t and 2t + 1 of the same two rows.
"""

from typing import Any

from numpy import float32, uint8, uint16, uint32

from caulk._lang.builtins import matrix_units as units
from caulk._lang.builtins.bits import bitcast
from caulk._lang.builtins.memory import vector
from caulk._lang.builtins.python import unrolled
from caulk._lang.dtypes import FLOAT32, DType
from caulk._lang.source import func
from caulk._lang.values import Number
from caulk._target import MatrixShape, Target

WARP = 32
_ELEMENTS_IN_WORD = {"int8": 4, "float16": 2, "bfloat16": 2}
_UNSIGNED = {1: uint32, 2: uint16, 4: uint8}


def best_shape(
    target: Target, operand: DType, accumulator: DType, precision: str | None
) -> MatrixShape | None:
    """The largest of the target's matrix instructions for these types."""
    name = "tf32" if (operand, precision) == (FLOAT32, "tf32") else operand.name
    shapes = [each for each in target.matrices if each[3:] == (name, accumulator.name)]
    return max(shapes, key=lambda each: (each.m * each.n * each.k, each.m), default=None)


def elements_in_word(shape: MatrixShape) -> int:
    return _ELEMENTS_IN_WORD.get(shape.operand, 1)


@func
def pack_word(elements: Any) -> Number:
    """Elements of 32 bits in all, the first lowest."""
    bits = _UNSIGNED[len(elements)]
    return sum(uint32(bitcast(each, bits)) << at * (32 // len(elements)) for at, each in enumerate(elements))


@func
def as_words(block: Any) -> Any:
    """A lane's eight 16-bit elements of a 16×16 block, as the first operand."""
    return tuple(pack_word(block[at : at + 2]) for at in range(0, 8, 2))


@func
def _as_tf32(word: Number) -> Number:
    return units.warp_round(bitcast(word, float32))


@func
def multiply_block(shape: MatrixShape, a: Any, b: Any, total: Number) -> Number:
    """`b` has a word for each i, and `a` two: the upper row's, then the lower's."""
    if shape.operand == "tf32":
        a, b = tuple(_as_tf32(each) for each in a), tuple(_as_tf32(each) for each in b)
    words = shape.k // elements_in_word(shape) // 4
    for at in unrolled(0, len(b), words):
        left, right = a[2 * at : 2 * (at + words)], b[at : at + words]
        if shape.m == 16:
            total = units.warp_multiply(shape, left, right, total)
        else:
            upper = units.warp_multiply(shape, left[::2], right, vector(total[0], total[1]))
            lower = units.warp_multiply(shape, left[1::2], right, vector(total[2], total[3]))
            total = vector(*upper, *lower)
    return total
