"""A constant table of small numbers, packed tightly because a driver may copy it for every item."""

from caulk._integers import ceil_div, round_up
from caulk._ir.builder import Builder, word
from caulk._ir.nodes import Constant, Value, Variable
from caulk._ir.types import U32, Array, Pointer, vector_of


def look_up(builder: Builder, rows: list[tuple[int, ...]], index: Value) -> list[Value]:
    """The fields of one row."""
    places, end = [], 0
    for column in zip(*rows, strict=True):
        width = max(column).bit_length() or 1
        start = end if end % 32 + width <= 32 else round_up(end, 32)
        places.append((start, width))
        end = start + width
    count = ceil_div(end, 32)
    row_type = vector_of(U32, count)

    def packed(row: tuple[int, ...]) -> Constant:
        bits = sum(field << start for field, (start, _) in zip(row, places, strict=True))
        words = tuple(word(bits >> 32 * at) for at in range(count))
        return words[0] if count == 1 else Constant(row_type, words)

    type = Array(row_type, len(rows))
    table = Variable(Pointer("Function", type), "steps", initializer=Constant(type, tuple(map(packed, rows))))
    words = builder.lanes(builder.load(builder.access(table, index)))
    return [
        builder.apply(
            "BitwiseAnd", builder.apply("ShiftRightLogical", words[start // 32], start % 32), 2**width - 1
        )
        for start, width in places
    ]
