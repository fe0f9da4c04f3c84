"""Rewrites what an older SPIR-V allows, and a newer one forbids, in a module that is being linked."""

from collections.abc import Iterator

from caulk._errors import UnsupportedError
from caulk._ir.opcodes import opcode
from caulk._spirv import grammar
from caulk._spirv.binary import Id, Statement, ids_in, name_of
from caulk._spirv.units import Unit, decorates


def upgrade(unit: Unit, version: tuple[int, int], ids: Iterator[int]) -> None:
    """Works in place. The entry points' interfaces are the linker's job, since they span modules."""
    if unit.version < (1, 4) <= version:
        _replace_buffer_blocks(unit, ids)
    if unit.version < (1, 5) <= version and unit.models[1] != "OpenCL":
        _refuse_laid_out_locals(unit, version)
    if unit.version < (1, 6) <= version:
        unit.functions = {id: _without_idle_conditions(body) for id, body in unit.functions.items()}


def _replace_buffer_blocks(unit: Unit, ids: Iterator[int]) -> None:
    """SPIR-V 1.4 has no BufferBlock: such a variable, and every pointer into it, moves to StorageBuffer."""
    storage = grammar.number("StorageClass", "StorageBuffer")
    buffers = {id for id in unit.notes if unit.decoration(id, "BufferBlock") is not None}
    for id in buffers:
        unit.undecorate(id, "BufferBlock")
        unit.notes[id].append(Statement("Decorate", 0, 0, (Id(id), grammar.number("Decoration", "Block"))))
    declared: list[Statement] = []
    pointees: dict[int, Id] = {}
    twins: dict[int, int] = {}
    moved: set[int] = set()

    def move(statement: Statement) -> Statement:
        if statement.type not in twins:
            twins[statement.type] = next(ids)
            declared.append(
                Statement("TypePointer", 0, twins[statement.type], (storage, pointees[statement.type]))
            )
        moved.add(statement.result)
        return statement._replace(type=twins[statement.type])

    for statement in unit.globals:
        if statement.op in ("TypeArray", "TypeRuntimeArray") and statement.operands[0] in buffers:
            buffers.add(statement.result)
        elif statement.op == "TypePointer":
            pointees[statement.result] = statement.operands[1]
        elif statement.op == "Variable" and pointees[statement.type] in buffers:
            statement = move(statement)._replace(operands=(storage,))
        declared.append(statement)
    for body in unit.functions.values():
        for at, statement in enumerate(body):
            facts = opcode(statement.op)
            if facts.aliases and not facts.steps and statement.operands[0] in moved:
                body[at] = move(statement)
    unit.globals = declared


def _refuse_laid_out_locals(unit: Unit, version: tuple[int, int]) -> None:
    offset = grammar.number("Decoration", "Offset")
    laid_out: set[int] = set()
    for op, _, result, operands in unit.globals:
        if op == "TypePointer":
            if operands[1] in laid_out and name_of("StorageClass", operands[0]) in ("Function", "Private"):
                raise UnsupportedError(
                    "a local variable's type has offsets or strides, which Vulkan forbids in "
                    "SPIR-V {}.{}, the version of another module".format(*version),
                    hint="Compile the modules for the same version of SPIR-V.",
                )
        elif op.startswith("Type") and (
            not laid_out.isdisjoint(ids_in(operands))
            or any(
                decorates(note, "ArrayStride") or (note.op == "MemberDecorate" and note.operands[2] == offset)
                for note in unit.notes.get(result, ())
            )
        ):
            laid_out.add(result)


def _without_idle_conditions(body: list[Statement]) -> list[Statement]:
    """SPIR-V 1.6 forbids a conditional branch whose two targets are one."""
    kept: list[Statement] = []
    for statement in body:
        if statement.op != "BranchConditional" or statement.operands[1] != statement.operands[2]:
            kept.append(statement)
        elif kept[-1].op == "SelectionMerge" and kept[-1].operands[0] != statement.operands[1]:
            raise UnsupportedError(
                "a selection has one block as both its arms, which SPIR-V 1.6 forbids",
                hint="Compile the modules for the same version of SPIR-V.",
            )
        else:
            if kept[-1].op == "SelectionMerge":
                kept.pop()
            kept.append(Statement("Branch", 0, 0, statement.operands[1:2]))
    return kept
