"""Joins modules of one flavour into one module, of the newest version among them."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from caulk._errors import InputError
from caulk._spirv import grammar
from caulk._spirv.binary import HIGHEST_BOUND, Binary, Id, Statement, ids_in, name_of
from caulk._spirv.duplicates import representatives
from caulk._spirv.host_interface import check_specialisation_ids, confine_group_sizes
from caulk._spirv.symbols import resolve
from caulk._spirv.units import HEAD, NAMING, Unit, renumbered


def link_units(units: list[Unit], ids: Iterator[int], *, library: bool) -> Binary:
    """The units must already be upgraded to the newest version among them."""
    version = max(unit.version for unit in units)
    models = _common_models(units)
    confine_group_sizes(units, representatives(units), version)
    same = representatives(units)
    check_specialisation_ids(units, same)
    same |= resolve(units, same, allow_unresolved=library)
    linked = _joined(units, {id: other for id, other in same.items() if id != other}, version)
    linked.head["MemoryModel"] = [models]
    _complete_interfaces(linked)
    if not library and linked.head["EntryPoint"]:
        _drop_exports(linked)
    bound = next(ids)
    if bound > HIGHEST_BOUND:
        raise InputError(f"together the modules have {bound:,} ids; SPIR-V allows {HIGHEST_BOUND:,}")
    return Binary(version, bound, _statements(linked))


def _common_models(units: list[Unit]) -> Statement:
    def flavour(unit: Unit) -> str:
        return "OpenCL-flavour" if unit.models[1] == "OpenCL" else "Vulkan-flavour"

    widest = next((unit for unit in units if unit.models[0] == "PhysicalStorageBuffer64"), units[0])
    for unit in units:
        if flavour(unit) != flavour(widest):
            raise InputError(
                f"{widest.label} is {flavour(widest)} SPIR-V, and {unit.label} is {flavour(unit)}"
            )
        for kind, wanted, found in zip(("addressing", "memory"), widest.models, unit.models, strict=True):
            if found != wanted and (found, wanted) != ("Logical", "PhysicalStorageBuffer64"):
                raise InputError(
                    f"{widest.label} has the {kind} model {wanted}, and {unit.label} has {found}"
                )
    return widest.head["MemoryModel"][0]


def _joined(units: list[Unit], replaced: dict[int, int], version: tuple[int, int]) -> Unit:
    def kept(statements: list[Statement]) -> list[Statement]:
        survivors = (each for each in statements if each.result not in replaced)
        return [
            _as_valid_copy(renumbered(each, lambda id: replaced.get(id, id)), types) for each in survivors
        ]

    types: dict[int, int] = {}
    linked = Unit("the linked module", version)
    for unit in units:
        for section in HEAD:
            linked.head[section] += kept(unit.head[section])
        linked.notes.update((id, kept(notes)) for id, notes in unit.notes.items() if id not in replaced)
        linked.globals += kept(unit.globals)
        linked.functions |= {id: kept(body) for id, body in unit.functions.items() if id not in replaced}
        linked.trailing += kept(unit.trailing)
    for section in ("Capability", "Extension", "ExecutionMode"):
        linked.head[section] = list(dict.fromkeys(linked.head[section]))
    return linked


def _as_valid_copy(statement: Statement, types: dict[int, int]) -> Statement:
    """An OpCopyLogical must change the type, and its two types may have been merged. Records result types."""
    types[statement.result] = statement.type
    is_idle = statement.op == "CopyLogical" and types.get(statement.operands[0]) == statement.type
    return statement._replace(op="CopyObject") if is_idle else statement


def _complete_interfaces(linked: Unit) -> None:
    """An entry point must list the variables that it uses in any module: from SPIR-V 1.4 on, all of them."""
    variables = {each.result: each for each in linked.globals if each.op == "Variable"}
    bodies = linked.functions | {each.result: [each] for each in linked.globals if each.result}
    mentions = {
        id: [each for statement in body for each in ids_in(statement.operands) if each in bodies]
        for id, body in bodies.items()
        if not body[0].op.startswith("Type")
    }
    if linked.models[1] != "OpenCL":
        _refuse_recursion(linked, mentions)
    for at, entry in enumerate(linked.head["EntryPoint"]):
        model, function, name, *listed = entry.operands
        reached, pending = {function: None}, [function]
        while pending:
            fresh = dict.fromkeys(each for each in mentions.get(pending.pop(), ()) if each not in reached)
            reached |= fresh
            pending += fresh
        used = [variables[id] for id in reached if id in variables]
        if linked.models[1] != "OpenCL":
            _check_single_use(linked, name, used)
        if linked.version < (1, 4):
            used = [each for each in used if name_of("StorageClass", each.operands[0]) in ("Input", "Output")]
        interface = dict.fromkeys([*listed, *(Id(each.result) for each in used)])
        linked.head["EntryPoint"][at] = entry._replace(operands=(model, function, name, *interface))


def _refuse_recursion(linked: Unit, mentions: dict[int, list[Id]]) -> None:
    try:
        TopologicalSorter({id: mentions[id] for id in linked.functions}).prepare()
    except CycleError as error:
        symbols = (linked.decoration(id, "LinkageAttributes") for id in error.args[1])
        names = ", ".join(dict.fromkeys(repr(symbol[0]) for symbol in symbols if symbol))
        raise InputError(f"functions {names} call one another in a circle, which Vulkan forbids") from None


def _check_single_use(linked: Unit, entry: str, used: list[Statement]) -> None:
    seen = set()
    for variable in used:
        if builtin := linked.decoration(variable.result, "BuiltIn"):
            role = f"the built-in {name_of('BuiltIn', builtin[0])}"
        elif name_of("StorageClass", variable.operands[0]) == "PushConstant":
            role = "the push constants"
        else:
            continue
        if role in seen:
            raise InputError(
                f"mismatched declarations of {role}: entry point {entry!r} reaches two that differ"
            )
        seen.add(role)


def _drop_exports(linked: Unit) -> None:
    """Vulkan has no linkage at all; the OpenCL flavour still needs it for the built-ins that it imports."""
    imported = grammar.number("LinkageType", "Import")
    has_imports = False
    for id in list(linked.notes):
        linkage = linked.decoration(id, "LinkageAttributes")
        if linkage and linkage[1] == imported:
            has_imports = True
        elif linkage:
            linked.undecorate(id, "LinkageAttributes")
    unused = {("SPV_KHR_linkonce_odr",)} | (
        set() if has_imports else {(grammar.number("Capability", "Linkage"),)}
    )
    for section in ("Capability", "Extension"):
        linked.head[section] = [each for each in linked.head[section] if each.operands not in unused]


def _statements(linked: Unit) -> list[Statement]:
    functions = sorted(linked.functions.values(), key=lambda body: any(each.op == "Label" for each in body))
    code = [*_in_dependency_order(linked.globals), *(each for body in functions for each in body)]
    code += linked.trailing
    head = [statement for section in HEAD for statement in linked.head[section]]
    defined = {statement.result for statement in (*head, *code)}
    notes = [note for id, notes in linked.notes.items() if id in defined for note in notes]
    return [*head, *sorted(notes, key=lambda note: note.op not in NAMING), *code]


def _in_dependency_order(statements: list[Statement]) -> list[Statement]:
    """An initialiser may mention a variable that a later module defines."""
    forwards = {each.operands[0]: each for each in statements if each.op == "TypeForwardPointer"}
    waiting = {each.result: each for each in statements if each.result}
    announced: set[int] = set()
    ordered = []

    def place(statement: Statement) -> None:
        for id in (statement.type, *ids_in(statement.operands)):
            if id in forwards and id not in announced and statement.op.startswith("Type"):
                ordered.append(forwards[id])
                announced.add(id)
            if id in waiting and not (id in forwards and statement.op.startswith("Type")):
                place(waiting.pop(id))
        ordered.append(statement)
        announced.add(statement.result)

    for id in list(waiting):
        if id in waiting:
            place(waiting.pop(id))
    return ordered
