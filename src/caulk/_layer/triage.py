"""Tells what a module asks for without importing it, so that one which needs nothing is never at risk."""

import struct
from typing import NamedTuple

from caulk._errors import CaulkError
from caulk._ir.needs import float_atomic_feature
from caulk._ir.opcodes import SUBGROUP_PREFIX
from caulk._lower.foreign.capabilities import FEATURES_BY_CAPABILITY, rejected_capabilities
from caulk._spirv import grammar
from caulk._spirv.binary import Binary, decode, host_order, ids_in, is_spirv, name_of
from caulk._system import cache
from caulk._target import Feature, Target

_CACHE_KEY = "undeclared features, format 1"
_PREAMBLE = ("Capability", "Extension", "ExtInstImport", "MemoryModel", "EntryPoint")
_EXCHANGES = {"AtomicLoad": 6, "AtomicStore": 5, "AtomicExchange": 7}  # with their lengths in words
_EXTENDED = {("TypeInt", 8), ("TypeInt", 16), ("TypeInt", 64), ("TypeFloat", 16)}
_UNDECLARED = {Feature.SUBGROUP_EXTENDED_TYPES, *(each for each in Feature if each.endswith("exchange"))}


class Outline(NamedTuple):
    version: tuple[int, int]
    capabilities: frozenset[str]
    computes: bool

    @property
    def features(self) -> set[Feature]:
        """All that the capabilities may stand for."""
        return {each for name in self.capabilities for each in FEATURES_BY_CAPABILITY.get(name, ())}


def outline_of(code: bytes) -> Outline:
    """Reads the first few instructions. What is not SPIR-V asks for nothing, and is the driver's business."""
    if not is_spirv(code) or len(code) < 20 or len(code) % 4:
        return Outline((1, 0), frozenset(), False)
    words, known = memoryview(host_order(code)).cast("I"), grammar.by_number("Capability")
    preamble = {grammar.number("Op", op): op for op in _PREAMBLE}
    capabilities, computes, at = set(), False, 5
    while at + 1 < len(words) and words[at] >> 16 and (op := preamble.get(words[at] & 0xFFFF)):
        if op == "Capability" and words[at + 1] in known:
            capabilities.add(known[words[at + 1]].name)
        computes |= op == "EntryPoint" and words[at + 1] == grammar.number("ExecutionModel", "GLCompute")
        at += words[at] >> 16
    return Outline((words[1] >> 16, words[1] >> 8 & 0xFF), frozenset(capabilities), computes)


def _may_use_undeclared(code: bytes, outline: Outline, target: Target) -> bool:
    """A quick test for what `lacking` finds only by decoding the module."""
    missing = _UNDECLARED - target.features
    has_subgroups = any(name.startswith(SUBGROUP_PREFIX) for name in outline.capabilities)
    heads = (struct.pack("=I", size << 16 | grammar.number("Op", op)) for op, size in _EXCHANGES.items())
    return (Feature.SUBGROUP_EXTENDED_TYPES in missing and has_subgroups) or (
        bool(missing) and any(head in code for head in heads)
    )


def lacking(code: bytes, outline: Outline, target: Target) -> list[str]:
    """The capabilities, or else the features, for which the driver must not be shown the module."""
    if rejected := rejected_capabilities(outline.capabilities, target):
        return rejected
    if not _may_use_undeclared(code, outline, target):
        return []
    used = cache.cached("layer", (_CACHE_KEY, code), lambda: _scanned(code))
    return sorted(set(used.decode().split()) - target.features)


def _scanned(code: bytes) -> bytes:
    try:
        return " ".join(_undeclared_features(decode(code))).encode()
    except (CaulkError, LookupError, ValueError):
        return b""


def _undeclared_features(binary: Binary) -> set[Feature]:
    """The features that no capability stands for."""
    defined = {each.result: each for each in binary.statements}
    found = set()
    for op, _, _, operands in binary.statements:
        if op in _EXCHANGES:
            storage, pointee = defined[defined[operands[0]].type].operands
            where = {"Workgroup": "shared", "Image": ""}.get(name_of("StorageClass", storage), "buffer")
            if where and defined[pointee].op == "TypeFloat" and (width := defined[pointee].operands[0]) > 16:
                found.add(float_atomic_feature(where, width, "exchange"))
        elif op.startswith(SUBGROUP_PREFIX):
            for type in (defined[defined[each].type] for each in ids_in(operands)):
                scalar = defined[type.operands[0]] if type.op == "TypeVector" else type
                if (scalar.op, *scalar.operands[:1]) in _EXTENDED:
                    found.add(Feature.SUBGROUP_EXTENDED_TYPES)
    return found
