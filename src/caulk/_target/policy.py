"""How to divide work on each family of hardware. Kernels read these facts, and never the family's name."""

from dataclasses import dataclass, replace
from typing import Literal

Schedule = Literal["large", "small", "cpu"]


@dataclass(frozen=True)
class Policy:
    in_lockstep: bool  # a group's items run side by side, so that it pays for them to share a row
    has_many_processors: bool  # so short work is split to fill them, and independent launches overlap
    has_many_registers: bool  # enough for large tiles, and for long routines that are written for speed
    has_fast_shared_memory: bool  # so operands are staged there
    has_matrix_units: bool  # any that the driver reports are real, and not done in software
    group_items: int  # of a launch that names no group
    group_width: int  # along the last of several axes
    tile_items: int  # of a group in the library's register-heavy kernels
    row_team: int | None  # the items that reduce one row; None to choose by its length
    dot_rows: int  # the most rows for which a product is done as dot products
    attention_depths: tuple[int, int]  # what one item holds of a row, going forward and backward
    attention_unrolls: tuple[int, int]  # the keys that it takes at once, likewise


POLICIES: dict[Schedule, Policy] = {
    "large": Policy(
        in_lockstep=True,
        has_many_processors=True,
        has_many_registers=True,
        has_fast_shared_memory=True,
        has_matrix_units=True,
        group_items=256,
        group_width=32,
        tile_items=128,
        row_team=None,
        dot_rows=8,
        attention_depths=(32, 16),
        attention_unrolls=(4, 4),
    ),
    "small": Policy(  # such as a Pi's
        in_lockstep=True,
        has_many_processors=False,
        has_many_registers=False,
        has_fast_shared_memory=False,
        has_matrix_units=True,
        group_items=64,
        group_width=32,
        tile_items=64,
        row_team=16,
        dot_rows=4,
        attention_depths=(8, 4),
        attention_unrolls=(1, 1),
    ),
}
POLICIES["cpu"] = replace(
    POLICIES["small"],
    in_lockstep=False,
    has_matrix_units=False,
    group_width=64,
    row_team=1,
    attention_unrolls=(4, 1),
)
