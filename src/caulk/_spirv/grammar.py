"""Khronos's table of opcodes and enumerants, loaded on first use."""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

MAGIC = 0x07230203
EXTENDED_SETS = {"GLSL": "GLSL.std.450", "CL": "OpenCL.std"}
SET_PREFIXES = {name: prefix for prefix, name in EXTENDED_SETS.items()}


class Entry(NamedTuple):
    name: str
    number: int
    operands: tuple[str, ...]  # kinds, each perhaps followed by ? (optional) or * (repeated)
    version: tuple[int, int] | None  # the first in which it is core
    capabilities: tuple[str, ...]  # any one enables it; for a capability, those that it implies
    extensions: tuple[str, ...]  # any one enables it before `version`


@cache
def _grammar() -> Any:
    return json.loads(Path(__file__).with_name("grammar.json").read_bytes())


def is_enumeration(kind: str) -> bool:
    return kind in _grammar()["tables"]


def is_mask(kind: str) -> bool:
    return kind in _grammar()["masks"]


@cache
def by_name(kind: str) -> dict[str, Entry]:
    """The entries of an operand kind; of "Op", the opcodes; of "GLSL" or "CL", extended instructions."""
    table = {}
    for name, (number, operands, version, capabilities, extensions) in _grammar()["tables"][kind].items():
        core = None if version == "None" else (int(version[0]), int(version[2]))
        table[name] = Entry(
            name,
            number,
            tuple(operands.split()),
            core,
            tuple(capabilities.split()),
            tuple(extensions.split()),
        )
    return table


@cache
def by_number(kind: str) -> dict[int, Entry]:
    return {entry.number: entry for entry in by_name(kind).values()}


def number(kind: str, name: str) -> int:
    return by_name(kind)[name].number
