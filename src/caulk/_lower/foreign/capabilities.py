"""Compares the capabilities that a foreign module declares with those that it uses and its target has."""

from collections.abc import Set
from dataclasses import replace

from caulk._ir.contents import Contents
from caulk._ir.needs import DECLARED_FEATURES
from caulk._ir.nodes import Module, Parameter, Value, Variable
from caulk._ir.opcodes import opcode
from caulk._ir.types import Pointer, Type, nested_types
from caulk._spirv import grammar
from caulk._spirv.capabilities import DERIVED, FLOAT_ATOMIC_CAPABILITIES, FOR_FEATURE
from caulk._spirv.optional import optional_capabilities
from caulk._target import Feature, Target

_VARIABLE_POINTERS = {"StorageBuffer": "VariablePointersStorageBuffer", "Workgroup": "VariablePointers"}
_ADDRESSES = "PhysicalStorageBufferAddresses"


def _features_by_capability() -> dict[str, list[Feature]]:
    table = {name: [feature] for name, feature in DECLARED_FEATURES.items()}
    table |= {"Int64ImageEXT": [Feature.INT64], "DotProductInput4x8Bit": [Feature.INT8]}
    for feature, capability in FOR_FEATURE.items():
        table.setdefault(capability, []).append(feature)
    return table | FLOAT_ATOMIC_CAPABILITIES


FEATURES_BY_CAPABILITY = _features_by_capability()  # a device with any one of them accepts the capability


def rejected_capabilities(capabilities: frozenset[str], target: Target) -> list[str]:
    known = sorted(capabilities & FEATURES_BY_CAPABILITY.keys())
    return [name for name in known if target.features.isdisjoint(FEATURES_BY_CAPABILITY[name])]


def lacking_capabilities(capabilities: Set[str], target: Target, emulated: Set[str]) -> set[str]:
    """Those that the target's list of optional ones leaves out. It may predate some that are `emulated`."""
    if target._capabilities is None:
        return set()
    optional = (optional_capabilities().keys() | emulated) - FEATURES_BY_CAPABILITY.keys()
    return set(capabilities & optional).difference(target._capabilities)


def unrecorded_capabilities(capabilities: Set[str], target: Target) -> list[str]:
    """Those that come from extensions, and that the target does not say it has."""
    names = set(capabilities).difference(DERIVED, FEATURES_BY_CAPABILITY, target._capabilities or ())
    return sorted(
        entry.name
        for entry in map(grammar.by_name("Capability").__getitem__, names)
        if entry.extensions and not (entry.version and entry.version <= target.version)
    )


def without_unused_capabilities(module: Module, contents: Contents) -> Module:
    """Drops the unused capabilities among those that the exporter does not derive."""
    unused = {*_VARIABLE_POINTERS.values(), _ADDRESSES, "Int64ImageEXT"} & module.capabilities
    if not unused:
        return module
    used = set()
    if not unused.isdisjoint(_VARIABLE_POINTERS.values()):
        used = {_VARIABLE_POINTERS[each] for each in _variable_storage(contents) & _VARIABLE_POINTERS.keys()}
    if any(isinstance(type, Pointer) and type.storage == "PhysicalStorageBuffer" for type in contents.types):
        used.add(_ADDRESSES)
    if any(getattr(type, "op", "") == "TypeImage" for type in contents.types):
        used |= unused & {"Int64ImageEXT"}
    return replace(
        without_capabilities(replace(module, capabilities=module.capabilities | used), unused - used),
        addressing_model=module.addressing_model if _ADDRESSES in used else "Logical",
    )


def without_capabilities(module: Module, names: Set[str]) -> Module:
    """Also without the extensions that only they need."""
    table, kept = grammar.by_name("Capability"), module.capabilities - names
    extensions = {name for each in names for name in table[each].extensions}
    extensions -= {name for each in kept for name in table[each].extensions}
    return replace(module, capabilities=kept, extensions=module.extensions - extensions)


def _variable_storage(contents: Contents) -> set[str]:
    """The storage classes into which the module has pointers that plain logical addressing forbids."""
    types: list[Type] = [each.type for each in contents.constants]
    for variable in contents.variables:
        types += nested_types(variable.type.pointee, through_pointers=False)
    for instruction in contents.instructions:
        if not opcode(instruction.op).aliases or opcode(instruction.op).steps:
            types.append(instruction.type)
        if instruction.op == "FunctionCall":
            types += [each.type for each in instruction.operands[1:] if not _is_plain_argument(each)]
        elif instruction.op.startswith("Ptr"):
            types.append(instruction.operands[0].type)
    return {type.storage for type in types if isinstance(type, Pointer)}


def _is_plain_argument(value: Value) -> bool:
    return isinstance(value, Variable | Parameter) and getattr(value.type, "storage", "") != "StorageBuffer"
