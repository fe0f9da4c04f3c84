"""Lowers another compiler's module, through the same emulations as a Python kernel."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from caulk._errors import UnsupportedError
from caulk._ir.contents import Contents, contents_of
from caulk._ir.nodes import Module, pointer_type
from caulk._ir.types import part_of
from caulk._lang.builtins.subgroups import usable_subgroup_size
from caulk._lower.foreign.capabilities import (
    rejected_capabilities,
    unrecorded_capabilities,
    without_unused_capabilities,
)
from caulk._lower.foreign.dot_products import DotExpansion, has_emulated_dots
from caulk._lower.foreign.resources import check_limits
from caulk._lower.foreign.specialisation import Freezing, Setting, open_constants
from caulk._lower.foreign.uniform_blocks import UniformFlattening
from caulk._lower.foreign.versions import Downgrade, is_too_new, without_size_ids
from caulk._lower.pipeline import Lowering
from caulk._spirv.binary import Binary
from caulk._spirv.exporter import export_module
from caulk._spirv.importer import import_module, stages_of
from caulk._target import Feature, Target

NARROW_STORAGE = {Feature.STORAGE8, Feature.STORAGE16, Feature.UNIFORM8, Feature.UNIFORM16}
PADDING = (
    "8- or 16-bit data in buffers is now accessed a whole word at a time: "
    "the host must pad each such buffer, and the range that it binds, to a multiple of 4 bytes"
)
LONE_ITEMS = "each item is now a subgroup of its own, whatever size of subgroup the device reports"
_ROUNDED_LENGTH = (
    "the module asks for the length of an array of 8- or 16-bit data, "
    "and will count any padding that rounds its buffer up to a multiple of 4 bytes"
)


class Outcome(NamedTuple):
    code: bytes | None  # None where the module needs nothing
    emulated: tuple[Feature, ...]
    warnings: list[str]


def lower_binary(
    binary: Binary, target: Target, settings: Mapping[int, Setting], *, for_pipeline: bool = False
) -> Outcome:
    """With `for_pipeline`, the module is always rewritten, and no constant is left for the host to set."""
    warnings = [
        f"capability {name} is left as it is: nothing records whether {target.name} has it"
        for name in ([] if for_pipeline else unrecorded_capabilities(binary.capabilities, target))
    ]
    looks_acceptable = not (
        for_pipeline
        or settings
        or binary.version > target.version
        or rejected_capabilities(binary.capabilities, target)
    )
    try:
        module = import_module(binary)
    except UnsupportedError:
        if looks_acceptable:
            return Outcome(None, (), warnings)
        raise
    lowering = Lowering(without_unused_capabilities(module, contents_of(module)), target)
    if looks_acceptable and not lowering.missing:
        check_limits(module, target)
        lowering.check()
        return Outcome(None, (), warnings)
    if others := [f"{name!r} ({model})" for name, model in stages_of(binary) if model != "GLCompute"]:
        raise UnsupportedError(
            f"the module must be rewritten, and only compute entry points can be, not {', '.join(others)}",
            hint="Compile the compute entry points into a module of their own.",
        )
    emulated = lowering.emulated
    warnings += _side_effects(lowering)
    if for_pipeline:
        settings = {id: settings.get(id) for id, _ in open_constants(lowering.contents)}
    _prepare(lowering, settings, warnings)
    check_limits(lowering.module, target)
    lowering.emulate()
    lowering.check()
    return Outcome(export_module(_finished(lowering)), emulated, warnings)


def _side_effects(lowering: Lowering) -> list[str]:
    """What the host program could notice about the emulations."""
    found = []
    if NARROW_STORAGE & lowering.missing:
        found += [PADDING, _ROUNDED_LENGTH] if _measures_narrow_array(lowering.contents) else [PADDING]
    if usable_subgroup_size(lowering.target) == 1 and any("subgroup" in each for each in lowering.missing):
        found.append(LONE_ITEMS)
    return found


def _measures_narrow_array(contents: Contents) -> bool:
    lengths = (each.operands for each in contents.instructions if each.op == "ArrayLength")
    arrays = (part_of(pointer_type(block).pointee, member) for block, member in lengths)
    return any((getattr(array, "stride", None) or 4) < 4 for array in arrays)


def _prepare(lowering: Lowering, settings: Mapping[int, Setting], warnings: list[str]) -> None:
    """Removes the forms that no Python kernel has, and so no emulation expects."""
    target = lowering.target
    freezing = Freezing(lowering.missing, settings)
    if freezing.applies_to(lowering.contents):
        lowering.apply(freezing)
        warnings += freezing.warnings
    if has_emulated_dots(lowering.module, lowering.contents, target.features):
        lowering.apply(DotExpansion())
    flattening = UniformFlattening(lowering.missing)
    if flattening.applies_to(lowering.contents):
        lowering.apply(flattening)
    if lowering.module.version > target.version:
        lowering.apply(Downgrade(target.version))


def _finished(lowering: Lowering) -> Module:
    """Fits what the emulations added to the module's version."""
    if Feature.SUBGROUP_BASIC in lowering.needs and lowering.module.version < (1, 3):
        lowering.module = replace(lowering.module, version=(1, 3))
    if any(is_too_new(each, lowering.module.version) for each in lowering.contents.instructions):
        lowering.apply(Downgrade(lowering.module.version))
        lowering.check()
    return without_size_ids(lowering.module) if lowering.target.version < (1, 6) else lowering.module
