"""Splits a SPIR-V file into instructions, telling ids from literals, and joins them again."""

import sys
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from caulk._errors import InputError, UnsupportedError
from caulk._spirv import grammar
from caulk._spirv.words import assemble, put, string_words

MOST_BYTES = 64 << 20
HIGHEST_BOUND = 4_194_303  # the specification's own universal limit
NEWEST_VERSION = (1, 6)

_HEADER_WORDS = 5
_MAGICS = (grammar.MAGIC.to_bytes(4, "little"), grammar.MAGIC.to_bytes(4, "big"))
# These sets mix literals with ids, by grammars of their own.
_UNREADABLE_SETS = ("DebugInfo", "OpenCL.DebugInfo.100", "SPIRV.debug")
SOURCE_DEBUG_SETS = (*_UNREADABLE_SETS, "NonSemantic.Shader.DebugInfo.")


class Id(int):
    """An operand that names a result, as opposed to a literal word."""

    __slots__ = ()


class Statement(NamedTuple):
    """One instruction as it is encoded. `type` and `result` are 0 where it has none."""

    op: str
    type: int
    result: int
    operands: tuple[Any, ...]


@dataclass
class Binary:
    version: tuple[int, int]
    bound: int
    statements: list[Statement]

    def all(self, *ops: str) -> list[Statement]:
        return [statement for statement in self.statements if statement.op in ops]

    @property
    def capabilities(self) -> frozenset[str]:
        return frozenset(name_of("Capability", each.operands[0]) for each in self.all("Capability"))


def name_of(kind: str, number: int) -> str:
    return grammar.by_number(kind)[number].name


def invalid(why: str) -> InputError:
    return InputError(f"not valid SPIR-V: {why}")


def is_spirv(data: bytes) -> bool:
    return data[:4] in _MAGICS


def host_order(data: bytes) -> bytes:
    """A module's bytes in this machine's order, which is the only one that drivers take."""
    if int.from_bytes(data[:4], sys.byteorder) == grammar.MAGIC:
        return data
    words = array("I", data)
    words.byteswap()
    return words.tobytes()


def decode(data: bytes) -> Binary:
    _check_file(data)
    words = array("I", host_order(data)).tolist()
    version, bound = (words[1] >> 16, words[1] >> 8 & 0xFF), words[3]
    if not (1, 0) <= version <= NEWEST_VERSION:
        raise UnsupportedError("SPIR-V {}.{} is unknown; versions 1.0 to 1.6 can be read".format(*version))
    if not 0 < bound <= HIGHEST_BOUND:
        raise invalid(f"the id bound is {bound:,}, and must be from 1 to {HIGHEST_BOUND:,}")
    binary = Binary(version, bound, _Decoder(bound).statements(words))
    _check_complete(binary)
    return binary


def encode(binary: Binary) -> bytes:
    code: list[int] = []
    for op, type, result, operands in binary.statements:
        words = [each for each in (type, result) if each]
        for operand in operands:
            words += string_words(operand) if isinstance(operand, str) else (operand,)
        put(code, op, *words)
    return assemble(binary.version, binary.bound, [code])


def ids_in(operands: Iterable[Any]) -> list[Id]:
    return [operand for operand in operands if type(operand) is Id]


def _check_file(data: bytes) -> None:
    if not data:
        raise InputError("the file is empty, so it is not a SPIR-V module")
    if not is_spirv(data):
        is_assembly = b"OpCapability" in data[:4096]
        raise InputError(
            "not a SPIR-V binary: it does not begin with the magic number 0x07230203",
            hint="This looks like SPIR-V assembly; spirv-as turns it into a binary." if is_assembly else "",
        )
    if len(data) > MOST_BYTES:
        raise InputError(f"the module is larger than the limit of {MOST_BYTES >> 20} MiB")
    if len(data) % 4 or len(data) < 4 * _HEADER_WORDS:
        where = "a word" if len(data) % 4 else "the header"
        raise InputError(f"the module is truncated: its {len(data):,} bytes end in the middle of {where}")


def _check_complete(binary: Binary) -> None:
    """A file that was cut between two instructions is noticed by what it mentions and never defines."""
    statements = binary.statements
    if len(binary.all("Function")) > len(binary.all("FunctionEnd")):
        raise InputError("the module is truncated: it ends inside a function")
    models = len(binary.all("MemoryModel"))
    if models != 1:
        raise invalid(
            f"it has {models} OpMemoryModel instructions" + ("" if models else "; is it truncated?")
        )
    results = [statement.result for statement in statements if statement.result]
    defined = {0, *results}
    if len(defined) <= len(results):
        raise invalid("an id is defined twice")
    mentioned = {each for statement in statements for each in statement.operands if type(each) is Id}
    if missing := (mentioned - (defined - {0})) | ({statement.type for statement in statements} - defined):
        raise InputError(f"the module is truncated or damaged: %{min(missing)} is used but never defined")


class _Shape(NamedTuple):
    op: str
    has_type: bool
    has_result: bool
    kinds: tuple[str, ...]
    id_count: int | None  # where every operand is a required id, as in most instructions


@cache
def _shape(opcode: int) -> _Shape:
    entry = grammar.by_number("Op").get(opcode)
    if entry is None:
        raise UnsupportedError(f"opcode {opcode} is unknown: the module is damaged, or newer than Caulk")
    kinds = tuple(kind for kind in entry.operands if not kind.startswith("IdResult"))
    only_ids = all(kind.startswith("Id") and kind[-1] not in "?*" for kind in kinds)
    has = entry.operands.__contains__
    return _Shape(entry.name, has("IdResultType"), has("IdResult"), kinds, len(kinds) if only_ids else None)


class _Decoder:
    def __init__(self, bound: int) -> None:
        self._bound = bound
        self._types: dict[int, int] = {}  # of each result
        self._wide_integers: set[int] = set()
        self._sets: dict[int, str] = {}

    def statements(self, words: list[int]) -> list[Statement]:
        found, at = [], _HEADER_WORDS
        while at < len(words):
            end = at + (words[at] >> 16)
            if end == at:
                raise invalid(f"the instruction at byte {4 * at:,} has a length of zero")
            if end > len(words):
                raise InputError(
                    f"the module is truncated: it ends inside the instruction at byte {4 * at:,}"
                )
            shape = _shape(words[at] & 0xFFFF)
            try:
                found.append(self._statement(shape, words[at + 1 : end]))
            except IndexError:
                raise invalid(f"the operands of the Op{shape.op} at byte {4 * at:,} do not fit it") from None
            at = end
        return found

    def _statement(self, shape: _Shape, words: list[int]) -> Statement:
        op, has_type, has_result, kinds, id_count = shape
        type = words[0] if has_type else 0
        result = words[has_type] if has_result else 0
        if has_result and not (0 < result < self._bound and (type or not has_type)):
            raise invalid(f"an Op{op} has an id outside the id bound of {self._bound:,}")
        self._types[result] = type
        words = words[has_type + has_result :]
        if len(words) == id_count:
            return Statement(op, type, result, tuple(map(Id, words)))
        operands: list[Any] = []
        if _read(self._kinds(op, words) or kinds, words, 0, operands) != len(words):
            raise IndexError
        if op == "ExtInstImport":
            self._sets[result] = operands[0]
        elif op == "TypeInt" and operands[0] > 32:
            self._wide_integers.add(result)
        return Statement(op, type, result, tuple(operands))

    def _kinds(self, op: str, words: list[int]) -> tuple[str, ...] | None:
        """The operand kinds of the instructions in which they depend on the first operands."""
        if op == "Switch":
            case = ("LiteralInteger",) * (1 + (self._types.get(words[0]) in self._wide_integers)) + ("IdRef",)
            return ("IdRef", "IdRef", *case * ((len(words) - 2) // len(case)))
        if op == "SpecConstantOp":
            return ("LiteralInteger", *_shape(words[0]).kinds)
        if op in ("Constant", "SpecConstant"):
            return ("LiteralInteger", "LiteralInteger*")
        if op != "ExtInst":
            return None
        name = self._sets.get(words[0])
        if name is None:
            raise invalid(f"an OpExtInst names %{words[0]}, which is not an instruction set")
        if name in _UNREADABLE_SETS:
            return ("IdRef", "LiteralInteger", "LiteralInteger*")
        prefix = grammar.SET_PREFIXES.get(name)
        return ("IdRef", "LiteralInteger", *(_entry(prefix, words[1]).operands if prefix else ["IdRef*"]))


def _entry(kind: str, number: int) -> grammar.Entry:
    entry = grammar.by_number(kind).get(number)
    if entry is None:
        raise UnsupportedError(f"{kind} {number} is unknown: the module is damaged, or newer than Caulk")
    return entry


_PAIRS = {
    "PairIdRefIdRef": ("IdRef", "IdRef"),
    "PairIdRefLiteralInteger": ("IdRef", "LiteralInteger"),
}


def _read(kinds: Iterable[str], words: list[int], at: int, operands: list[Any]) -> int:
    """Appends operands of the given kinds, and returns the position after them."""
    for kind in kinds:
        if kind == "IdRef":
            operands.append(Id(words[at]))
            at += 1
        elif kind[-1] in "?*":
            while at < len(words):
                at = _read(_PAIRS.get(kind[:-1], (kind[:-1],)), words, at, operands)
                if kind[-1] == "?":
                    break
        elif kind == "LiteralString":
            at = _read_string(words, at, operands)
        else:
            word, at = words[at], at + 1
            operands.append(Id(word) if kind.startswith("Id") else word)
            if grammar.is_mask(kind):
                for bit in range(word.bit_length()):
                    if word >> bit & 1:
                        at = _read(_entry(kind, 1 << bit).operands, words, at, operands)
            elif grammar.is_enumeration(kind) and kind != "SourceLanguage":  # new languages change nothing
                at = _read(_entry(kind, word).operands, words, at, operands)
    return at


def _read_string(words: list[int], at: int, operands: list[Any]) -> int:
    data = bytearray()
    while True:
        letters, end, _ = words[at].to_bytes(4, "little").partition(b"\0")
        data += letters
        at += 1
        if end:
            operands.append(data.decode(errors="surrogateescape"))
            return at
