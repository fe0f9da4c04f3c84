"""Encodes single instructions as 32-bit words."""

from array import array
from collections.abc import Iterable

from caulk._errors import UnsupportedError
from caulk._spirv import grammar

_LONGEST_INSTRUCTION = 0xFFFF


def string_words(text: str) -> list[int]:
    data = text.encode(errors="surrogateescape")
    data += bytes(4 - len(data) % 4)
    return [int.from_bytes(data[start : start + 4], "little") for start in range(0, len(data), 4)]


def number_words(bits: int, width: int) -> list[int]:
    return [bits & 0xFFFFFFFF] if width <= 32 else [bits & 0xFFFFFFFF, bits >> 32 & 0xFFFFFFFF]


def put(section: list[int], op: str, *words: int) -> None:
    if len(words) >= _LONGEST_INSTRUCTION:
        raise UnsupportedError(f"an Op{op} would take {len(words):,} words; SPIR-V allows 65,534")
    section.append(len(words) + 1 << 16 | grammar.by_name("Op")[op].number)
    section += words


def assemble(version: tuple[int, int], bound: int, sections: Iterable[list[int]]) -> bytes:
    words = array("I", [grammar.MAGIC, version[0] << 16 | version[1] << 8, 0, bound, 0])
    for section in sections:
        words.extend(section)
    return words.tobytes()
