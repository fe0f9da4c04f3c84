"""Lowers another compiler's module, through the same emulations as a Python kernel."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from caulk._errors import LimitError, UnsupportedError
from caulk._ir.contents import Contents, contents_of
from caulk._ir.nodes import Function, Loop, Module, Value, Variable, group_size_of, pointer_type
from caulk._ir.types import part_of
from caulk._lang.builtins.subgroups import usable_subgroup_size
from caulk._lower.corrections.arithmetic import Corrections, meets_known_fault, needs_correction
from caulk._lower.corrections.early_exits import EarlyExits, crowded_regions
from caulk._lower.corrections.unrolling import limit_unrolling
from caulk._lower.emulation.atomics import tearing_atomics
from caulk._lower.emulation.spilling import BoundSpilling, Spilling, shared_bytes
from caulk._lower.foreign.capabilities import (
    lacking_capabilities,
    rejected_capabilities,
    unrecorded_capabilities,
    without_unused_capabilities,
)
from caulk._lower.foreign.cooperative import MATRIX_CAPABILITIES, CooperativeLowering, has_misfit_matrices
from caulk._lower.foreign.dot_products import DOT_CAPABILITIES, DotExpansion, has_emulated_dots
from caulk._lower.foreign.pool import LoopGuard, PoolSpilling
from caulk._lower.foreign.resources import check_limits, free_slot
from caulk._lower.foreign.sizes import at_defaults, constants_in, oversized_parts, widens_open_array
from caulk._lower.foreign.specialisation import Freezing, Setting, frozen_warning
from caulk._lower.foreign.uniform_blocks import UniformFlattening
from caulk._lower.foreign.versions import Downgrade, is_too_new, without_size_ids
from caulk._lower.pipeline import Lowering
from caulk._spirv.binary import Binary
from caulk._spirv.exporter import export_module
from caulk._spirv.importer import import_module, stages_of
from caulk._target import Feature, Target

NARROW_STORAGE = {Feature.STORAGE8, Feature.STORAGE16, Feature.UNIFORM8, Feature.UNIFORM16}
_EMULATED = DOT_CAPABILITIES | MATRIX_CAPABILITIES
PADDING = (
    "8- or 16-bit data in buffers is now accessed a whole word at a time: "
    "the host must pad each such buffer, and the range that it binds, to a multiple of 4 bytes"
)
LONE_ITEMS = "each item is now a subgroup of its own, whatever size of subgroup the device reports"
_ROUNDED_LENGTH = (
    "the module asks for the length of an array of 8- or 16-bit data, "
    "and will count any padding that rounds its buffer up to a multiple of 4 bytes"
)

_CUT_LOOPS = "this driver stops loops after 65,535 iterations in all, and then gives wrong results in silence"
_WIDENED = (
    "8- or 16-bit elements in shared memory now take 4 bytes each, so the host must allow for that in the "
    "sizes that it specialises; freeze those with --spec to have the elements packed"
)
_LARGE_DEFAULTS = (
    "at their defaults, some constants make the group or its shared memory too large for {}: the host must "
    "set smaller ones, or you can freeze them with --spec to have the module fitted; their ids are {}"
)
_ALONE = "no other dispatch may use the same 64-bit atomics' memory at the same time"


class Outcome(NamedTuple):
    code: bytes | None  # None where the module needs nothing
    emulated: tuple[Feature, ...]
    warnings: list[str]
    spilled_bytes: int = 0  # for each group
    spill_slot: tuple[int, int] | None = None  # the set and binding, unless they go to the pool
    uses_pool: bool = False


def lower_binary(
    binary: Binary, target: Target, settings: Mapping[int, Setting], assumed: Set[str] = frozenset()
) -> Outcome:
    """`assumed` names capabilities that the target has, though it does not record them."""
    return _Foreign(binary, target, assumed).lower(settings)


def lower_for_pipeline(
    binary: Binary, target: Target, settings: Mapping[int, Setting], *, must_change: bool, has_pool: bool
) -> Outcome:
    """For the layer, whose program has asked the driver about capabilities, and has set every constant."""
    return _ForPipeline(binary, target, must_change=must_change, has_pool=has_pool).lower(settings)


class _Foreign:
    def __init__(self, binary: Binary, target: Target, assumed: Set[str]) -> None:
        self._binary, self._target, self._assumed = binary, target, assumed
        self._lacking = lacking_capabilities(binary.capabilities - assumed, target, _EMULATED)
        self._warnings = [
            f"capability {name} is left as it is: nothing records whether {target.name} has it"
            for name in unrecorded_capabilities(binary.capabilities - assumed - self._lacking, target)
        ]
        self._spill_slot: tuple[int, int] | None = None

    def lower(self, settings: Mapping[int, Setting]) -> Outcome:
        binary, target = self._binary, self._target
        if names := sorted(self._lacking - _EMULATED):
            raise UnsupportedError(
                f"the module needs {', '.join(names)}, which {target.name} lacks and Caulk cannot emulate",
                hint=f"If your driver has more, add {' '.join(f'--assume {name}' for name in names)}.",
            )
        looks_acceptable = not (
            self._must_change(settings)
            or self._lacking
            or binary.version > target.version
            or rejected_capabilities(binary.capabilities, target)
        )
        try:
            module = import_module(binary)
        except UnsupportedError:
            if looks_acceptable:
                return Outcome(None, (), self._warnings)
            raise
        lowering = Lowering(without_unused_capabilities(module, contents_of(module)), target)
        others = [f"{name!r} ({model})" for name, model in stages_of(binary) if model != "GLCompute"]
        needs_work = lowering.missing or self._is_oversized(lowering, settings) or self._lacks_units(lowering)
        if looks_acceptable and not needs_work and (others or not self._meets_fault(lowering)):
            check_limits(module, target)
            lowering.check()
            return Outcome(
                None, (), self._warnings + self._size_warnings(lowering) + self._loop_warnings(lowering)
            )
        if others:
            raise UnsupportedError(
                "the module must be rewritten, and only compute entry points can be, "
                f"not {', '.join(others)}",
                hint="Compile the compute entry points into a module of their own.",
            )
        return self._rewrite(lowering, settings)

    def _must_change(self, settings: Mapping[int, Setting]) -> bool:
        return bool(settings)

    def _is_oversized(self, lowering: Lowering, settings: Mapping[int, Setting]) -> bool:
        return bool(oversized_parts(lowering.module, lowering.contents, self._target, settings))

    def _lacks_units(self, lowering: Lowering) -> bool:
        if Feature.COOPERATIVE_MATRIX in lowering.missing or self._lacking & MATRIX_CAPABILITIES:
            return True
        is_assumed = "CooperativeMatrixKHR" in self._assumed
        return not is_assumed and has_misfit_matrices(lowering.contents, self._target)

    def _size_warnings(self, lowering: Lowering) -> list[str]:
        """A default is often a mere placeholder, so the constant stays the host's to set."""
        module, contents = lowering.module, lowering.contents
        ids = constants_in(oversized_parts(module, contents, self._target, at_defaults(contents, {})))
        return [_LARGE_DEFAULTS.format(self._target.name, ", ".join(map(str, ids)))] if ids else []

    def _meets_fault(self, lowering: Lowering) -> bool:
        instructions = lowering.contents.instructions
        return any(meets_known_fault(each, self._target) for each in instructions) or bool(_crowded(lowering))

    def _loop_warnings(self, lowering: Lowering) -> list[str]:
        return [_CUT_LOOPS] * (
            lowering.contents.has_loops and Feature.LONG_LOOPS not in self._target.features
        )

    def _rewrite(self, lowering: Lowering, settings: Mapping[int, Setting]) -> Outcome:
        check_limits(lowering.module, self._target)
        if Feature.MEMORY_MODEL in lowering.missing:
            raise UnsupportedError(f"{self._target.name} lacks memory_model, which cannot be emulated")
        self._prepare(lowering, settings)
        self._warnings[:0] = _side_effects(lowering)
        _correct(lowering)
        lowering.emulate(partial(self._spilling, lowering))
        self._guard(lowering)
        limit_unrolling(lowering.contents, lowering.emulated)
        lowering.check()
        check_limits(lowering.module, self._target)
        warnings = [*self._warnings, *lowering.warnings, *[_ALONE] * lowering.is_serial]
        if self._spill_slot:
            warnings.append(
                "the host must bind a storage buffer to set {}, binding {}, with {:,} bytes for each group "
                "of a dispatch".format(*self._spill_slot, lowering.spilled_bytes)
            )
        code = export_module(_finished(lowering))
        warnings = list(dict.fromkeys(warnings))
        return Outcome(code, lowering.emulated, warnings, lowering.spilled_bytes, self._spill_slot)

    def _prepare(self, lowering: Lowering, settings: Mapping[int, Setting]) -> None:
        """Removes the forms that no Python kernel has, and so no emulation expects."""
        target = self._target
        self._freeze(lowering, settings)
        if self._lacks_units(lowering):
            matrices = CooperativeLowering(target)
            lowering.apply(matrices)
            lowering.take(without_unused_capabilities(lowering.module, lowering.contents))
            lowering.emulated = tuple(sorted({*lowering.emulated, Feature.COOPERATIVE_MATRIX}))
            self._warnings += [PADDING] * matrices.reads_words
        self._freeze_sizes(lowering)
        if self._lacking & DOT_CAPABILITIES or has_emulated_dots(
            lowering.module, lowering.contents, target.features
        ):
            lowering.apply(DotExpansion())
        flattening = UniformFlattening(lowering.missing)
        if flattening.applies_to(lowering.contents):
            lowering.apply(flattening)
        if lowering.module.version > target.version:
            lowering.apply(Downgrade(target.version))

    def _freeze(self, lowering: Lowering, settings: Mapping[int, Setting]) -> None:
        freezing = Freezing(lowering.missing, settings)
        if freezing.applies_to(lowering.contents):
            lowering.apply(freezing)
            self._warnings += freezing.warnings

    def _freeze_sizes(self, lowering: Lowering) -> None:
        """What is to be folded or moved, whatever the host sets, must have a known size."""
        module, contents, target = lowering.module, lowering.contents, self._target
        parts = oversized_parts(module, contents, target, {})
        if any("atomic" in each for each in lowering.missing) and tearing_atomics(contents, target):
            sizes = (size for entry in module.entry_points for size in group_size_of(module, entry))
            parts.append([each for each in sizes if isinstance(each, Value)])
        if constants := constants_in(parts):
            self._warnings += [
                frozen_warning(id, each, ", to fit the target") for id, each in constants.items()
            ]
            self._freeze(lowering, dict.fromkeys(constants))
        self._warnings += self._size_warnings(lowering)
        self._warnings += [_WIDENED] * widens_open_array(lowering.contents, target)

    def _spilling(self, lowering: Lowering, variables: Sequence[Variable]) -> Spilling:
        self._spill_slot = free_slot(lowering.module)
        return BoundSpilling(self._spill_slot, variables)

    def _guard(self, lowering: Lowering) -> None:
        self._warnings += self._loop_warnings(lowering)


class _ForPipeline(_Foreign):
    def __init__(self, binary: Binary, target: Target, *, must_change: bool, has_pool: bool) -> None:
        super().__init__(binary, target, binary.capabilities)
        self._is_doubted, self._has_pool, self._uses_pool = must_change, has_pool, False

    def _must_change(self, settings: Mapping[int, Setting]) -> bool:
        return self._is_doubted

    def _is_oversized(self, lowering: Lowering, settings: Mapping[int, Setting]) -> bool:
        return super()._is_oversized(lowering, at_defaults(lowering.contents, settings))

    def _size_warnings(self, lowering: Lowering) -> list[str]:
        return []

    def _meets_fault(self, lowering: Lowering) -> bool:
        return super()._meets_fault(lowering) or (self._has_pool and bool(self._loop_warnings(lowering)))

    def _rewrite(self, lowering: Lowering, settings: Mapping[int, Setting]) -> Outcome:
        every = at_defaults(lowering.contents, settings)
        return super()._rewrite(lowering, every)._replace(uses_pool=self._uses_pool)

    def _spilling(self, lowering: Lowering, variables: Sequence[Variable]) -> Spilling:
        if not self._has_pool:
            raise LimitError(
                f"it needs {shared_bytes(lowering.contents):,} bytes of shared memory; "
                f"{self._target.name} has {self._target.limits.shared_bytes:,}, "
                "and no buffer addresses with which to move the rest"
            )
        self._uses_pool = True
        return PoolSpilling(variables)

    def _guard(self, lowering: Lowering) -> None:
        if self._has_pool and self._loop_warnings(lowering):
            self._uses_pool = True
            lowering.apply(LoopGuard())
        else:
            super()._guard(lowering)


def _crowded(lowering: Lowering) -> set[Function | Loop]:
    return {region for each in lowering.contents.functions for region in crowded_regions(each)}


def _correct(lowering: Lowering) -> None:
    """Infinities and NaN are kept from a driver's optimiser only for a module that asks for them."""
    if regions := _crowded(lowering):
        lowering.apply(EarlyExits(regions))
    target = lowering.target
    if lowering.needs.keys().isdisjoint((Feature.FLOAT_CONTROLS, Feature.FLOAT64_CONTROLS)):
        controls = {Feature.FLOAT_CONTROLS, Feature.FLOAT64_CONTROLS}
        target = replace(target, _assumes_finite=False, features=target.features | controls)
    if any(needs_correction(each, target) for each in lowering.contents.instructions):
        lowering.apply(Corrections(target))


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


def _finished(lowering: Lowering) -> Module:
    """Fits what the emulations added to the module's version."""
    if Feature.SUBGROUP_BASIC in lowering.needs and lowering.module.version < (1, 3):
        lowering.module = replace(lowering.module, version=(1, 3))
    if any(is_too_new(each, lowering.module.version) for each in lowering.contents.instructions):
        lowering.apply(Downgrade(lowering.module.version))
        lowering.check()
    return without_size_ids(lowering.module) if lowering.target.version < (1, 6) else lowering.module
