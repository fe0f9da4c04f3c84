"""Keeps what the host sets in one module from changing the meaning of another, once they are linked."""

from caulk._errors import InputError, UnsupportedError
from caulk._spirv import grammar
from caulk._spirv.binary import Id, Statement
from caulk._spirv.units import Unit


def check_specialisation_ids(units: list[Unit], same: dict[int, int]) -> None:
    owners: dict[int, tuple[Unit, int]] = {}
    for unit in units:
        for statement in unit.globals:
            if id := unit.decoration(statement.result, "SpecId"):
                owner, constant = owners.setdefault(id[0], (unit, same[statement.result]))
                if owner is not unit and constant != same[statement.result]:
                    raise InputError(
                        f"mismatched specialisation constant {id[0]}: "
                        f"its type or default in {unit.label} is not that in {owner.label}"
                    )


def confine_group_sizes(units: list[Unit], same: dict[int, int], version: tuple[int, int]) -> None:
    """The WorkgroupSize built-in sizes every entry point in its module, and would after linking too."""
    builtins = [(unit, _size_builtin(unit)) for unit in units]
    wanted = {size and same[size.result] for unit, size in builtins if unit.head["EntryPoint"]}
    for unit, size in builtins:
        if size is not None and wanted != {same[size.result]}:
            unit.undecorate(size.result, "BuiltIn")
            _declare_size(unit, size, version)


def _size_builtin(unit: Unit) -> Statement | None:
    builtin = (grammar.number("BuiltIn", "WorkgroupSize"),)
    constants = (each for each in unit.globals if each.op != "Variable")
    return next((each for each in constants if unit.decoration(each.result, "BuiltIn") == builtin), None)


def _declare_size(unit: Unit, size: Statement, version: tuple[int, int]) -> None:
    literals = {each.result: each.operands[0] for each in unit.globals if each.op == "Constant"}
    literal, by_id = (grammar.number("ExecutionMode", name) for name in ("LocalSize", "LocalSizeId"))
    modes = [each for each in unit.head["ExecutionMode"] if each.operands[1] not in (literal, by_id)]
    for function in dict.fromkeys(Id(each.operands[1]) for each in unit.head["EntryPoint"]):
        if literals.keys() >= set(size.operands):
            modes.append(
                Statement("ExecutionMode", 0, 0, (function, literal, *map(literals.get, size.operands)))
            )
        elif version >= (1, 6):
            modes.append(Statement("ExecutionModeId", 0, 0, (function, by_id, *size.operands)))
        else:
            raise UnsupportedError(
                f"the specialised group size of {unit.label} would override the other modules' entry points",
                hint="Before SPIR-V 1.6, it applies to a whole module. Keep these kernels in separate ones.",
            )
    unit.head["ExecutionMode"] = modes
