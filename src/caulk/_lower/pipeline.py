"""Orders the emulations, and proves that the result needs nothing that the target lacks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod

from caulk._errors import LimitError, UnsupportedError
from caulk._integers import power_of_two_below
from caulk._ir.contents import contents_of
from caulk._ir.needs import arithmetic_feature, needs_of
from caulk._ir.nodes import Instruction, Module, Variable, group_size_of, pointer_type
from caulk._ir.rewrite import Rewriter
from caulk._ir.types import BF16, F16, F64, natural_size, scalar_of
from caulk._ir.validator import InvalidIRError, first_violation
from caulk._lang.builtins.subgroups import usable_subgroup_size
from caulk._lower.corrections.arithmetic import Corrections, needs_correction
from caulk._lower.corrections.bypasses import Bypasses, crowded_branches
from caulk._lower.corrections.early_exits import EarlyExits, crowded_regions
from caulk._lower.corrections.fast_math import FastMathGuards
from caulk._lower.corrections.second_exits import SecondExits, loops_that_load_first
from caulk._lower.corrections.vulkan_rules import MemoryModelUpgrade, with_float_modes
from caulk._lower.emulation.algebra import Algebra, is_algebra
from caulk._lower.emulation.atomics import AtomicLowering, lacks_atomic, tearing_atomics
from caulk._lower.emulation.float64 import Float64Lowering
from caulk._lower.emulation.folding import Folding, can_fold
from caulk._lower.emulation.group_totals import GroupTotals, buffers_to_total
from caulk._lower.emulation.halves import HalfLowering, HalfRounding, may_truncate
from caulk._lower.emulation.int64 import Int64Lowering
from caulk._lower.emulation.lone_items import LoneItemLowering
from caulk._lower.emulation.maths import MathLowering, lacks_math
from caulk._lower.emulation.matrices import MatrixLowering, is_matrix_of
from caulk._lower.emulation.multiply_high import MultiplyHighLowering
from caulk._lower.emulation.narrow_integers import NarrowIntegerLowering
from caulk._lower.emulation.narrow_storage import NarrowStorageLowering, variables_to_retype
from caulk._lower.emulation.rolling import Rolling, needs_rolling
from caulk._lower.emulation.sole_atomics import SoleAtomics
from caulk._lower.emulation.spilling import BoundSpilling, Spilling, shared_bytes, variables_to_spill
from caulk._lower.emulation.subgroups import SubgroupLowering, lacks_subgroup_operation
from caulk._system.settings import is_debugging
from caulk._target import Feature, Target

# Software's business rather than the hardware's, so nobody needs to hear that they were supplied.
_UNREMARKABLE = {Feature.MATH_LIBRARY, Feature.MULTIPLY_HIGH}
_WIDE_ATOMICS = {Feature.INT64, Feature.BUFFER_INT64_ATOMICS, Feature.SHARED_INT64_ATOMICS}
_SHARED_ATOMICS = {each for each in Feature if each.startswith("shared_") and "atomic" in each}
_NARROW_INTEGERS = {Feature.INT8: 8, Feature.INT16: 16}

Spiller = Callable[[Sequence[Variable]], Spilling]


class Lowering:
    """A module on its way to a target. `emulated` is what it needed at first and the target lacks."""

    def __init__(self, module: Module, target: Target) -> None:
        self.target = target
        self.take(module)
        self._is_validated = is_debugging() and not first_violation(self.contents)  # a foreign one may be bad
        self.emulated = tuple(sorted(self.missing - _UNREMARKABLE))
        self.warnings: list[str] = []  # of what will be much slower than it looks
        self.spilled_bytes = 0  # of shared memory, for each group
        self.is_serial = False  # whether a single item does all the work of a dispatch

    def take(self, module: Module) -> None:
        self.module, self.contents = module, contents_of(module)
        self.needs = needs_of(module, self.contents)
        self.missing = self.needs.keys() - self.target.features

    def apply(self, rewriter: Rewriter) -> None:
        self.take(rewriter.run(self.module, self.contents))
        if self._is_validated:
            self.validate(type(rewriter).__name__)

    def validate(self, author: str) -> None:
        if violation := first_violation(self.contents):
            raise InvalidIRError(f"a bug in Caulk: {author} made invalid IR: {violation}")

    def _any_lacking(self, lacks: Callable[[Instruction, Target], bool]) -> bool:
        return any(lacks(each, self.target) for each in self.contents.instructions)

    def _has_too_much_shared(self) -> bool:
        limit = self.target.limits.shared_bytes
        return shared_bytes(self.contents) > limit and bool(variables_to_spill(self.module, limit))

    def _fit(self, spiller: Spiller | None) -> None:
        """Brings the group and its shared memory within the limits, and supplies the atomics."""
        spills = spiller is not None and self._has_too_much_shared()
        if spills:  # which leaves only words
            self.target = replace(self.target, features=self.target.features - _SHARED_ATOMICS)
        has_atomics = any("atomic" in feature for feature in self.needs)
        if can_fold(self.module, self.needs):
            self._fold(tearing_atomics(self.contents, self.target) if has_atomics else set())
        if has_atomics and self._any_lacking(lacks_atomic):
            self.apply(AtomicLowering(self.target))
        if spiller and spills:
            needed, limit = shared_bytes(self.contents), self.target.limits.shared_bytes
            spilling = spiller(variables_to_spill(self.module, limit))
            self.apply(spilling)
            self.spilled_bytes = spilling.region_bytes
            self.warnings.append(
                f"it needs {needed:,} bytes of shared memory and {self.target.name} has {limit:,}, "
                f"so {self.spilled_bytes:,} are moved to a buffer, which is slower"
            )

    def _fold(self, tearing: set[Instruction]) -> None:
        """The `check` device runs a group as it is, since folding would hide its races."""
        target, limit = self.target, self.target.limits.group_items
        if tearing and Feature.SUBGROUP_BASIC in self.needs and usable_subgroup_size(target) == 1:
            self.apply(LoneItemLowering(target))
            tearing = tearing_atomics(self.contents, target)
        if tearing and self.needs.keys().isdisjoint((Feature.SUBGROUP_BASIC, Feature.COOPERATIVE_MATRIX)):
            is_serial = any(pointer_type(each.operands[0]).storage != "Workgroup" for each in tearing)
            self.warnings.append(
                f"{target.name} lacks 64-bit atomics, so to keep them exact one item does the work of "
                f"{'a whole dispatch' if is_serial else 'each group'}, which is much slower"
            )
            if target.interpreted:
                self.target = replace(target, features=target.features | _WIDE_ATOMICS)
                self.take(self.module)
                return
            self.is_serial = is_serial
            self.apply(SoleAtomics(tearing))
            self.apply(Folding(1, folds_groups=is_serial))
        elif prod(group_size_of(self.module, self.module.entry_points[0])) > limit and not target.interpreted:
            self.apply(Folding(power_of_two_below(limit)))

    def emulate(self, spiller: Spiller | None) -> None:
        """Each step may use features that a later one removes."""
        self._fit(spiller)
        if any("subgroup" in feature for feature in self.missing) or (
            Feature.SUBGROUP_BASIC in self.needs and self._any_lacking(lacks_subgroup_operation)
        ):
            can_exchange = usable_subgroup_size(self.target) > 1
            self.apply((SubgroupLowering if can_exchange else LoneItemLowering)(self.target))
        if Feature.MATH_LIBRARY in self.needs and self._any_lacking(lacks_math):
            self.apply(MathLowering(self.target))
        if floats := [type for type in (F16, F64) if arithmetic_feature(type) in self.missing]:
            if any(is_algebra(each, floats) for each in self.contents.instructions):
                self.apply(Algebra(floats))
            if any(is_matrix_of(type, floats) for type in self.contents.types):
                self.apply(MatrixLowering(floats))
        if Feature.FLOAT64 in self.missing:
            if needs_rolling(self.module, self.target):
                self.apply(Rolling())
            self.apply(Float64Lowering(favours_speed=self.target._policy.has_many_registers))
        if variables := variables_to_retype(self.contents, self.target):
            self.apply(NarrowStorageLowering(variables))
        if halves := [type for type in (F16, BF16) if arithmetic_feature(type) in self.missing]:
            self.apply(HalfLowering(halves))
        if Feature.INT64 in self.missing:
            # A driver inlines each float64 routine many times over, and would repeat the work for each.
            self.apply(Int64Lowering(inlines=Feature.FLOAT64 in self.emulated))
        if not self.missing.isdisjoint(_NARROW_INTEGERS):
            widths = [width for each, width in _NARROW_INTEGERS.items() if each not in self.target.features]
            self.apply(NarrowIntegerLowering(widths))
        if Feature.MULTIPLY_HIGH in self.missing:
            self.apply(MultiplyHighLowering())
        if self.target._is_shader and (branches := crowded_branches(self.contents)):
            self.apply(Bypasses(branches))
        if self.target._is_shader and (loops := loops_that_load_first(self.contents)):
            self.apply(SecondExits(loops))

    def check(self) -> None:
        if self.missing:
            first = min(self.missing)
            raise UnsupportedError(
                f"{self.target.name} lacks {', '.join(sorted(self.missing))}, which cannot be emulated here",
                location=self.needs[first],
            )
        for entry in self.module.entry_points:
            items = prod(each for each in group_size_of(self.module, entry) if isinstance(each, int))
            if items > self.target.limits.group_items and not self.target.interpreted:
                raise LimitError(
                    f"entry point {entry.name!r} has {items:,} items in a group; "
                    f"{self.target.name} allows {self.target.limits.group_items:,}",
                    hint="Only a module with one entry point, and no use for NVIDIA's units, can be folded.",
                )
            used = self.contents if len(self.module.entry_points) == 1 else contents_of(entry.function)
            sizes = {each: natural_size(each.type.pointee) for each in used.variables_in("Workgroup")}
            needed, available = sum(sizes.values()), self.target.limits.shared_bytes
            if needed > available:
                raise LimitError(
                    f"this kernel needs {needed:,} bytes of shared memory; "
                    f"{self.target.name} has {available:,}, and the rest cannot be moved to a buffer",
                    hint="Use a smaller tile, or size it from device.limits.",
                    location=max(sizes, key=sizes.__getitem__).location,
                )


def lower_kernel(module: Module, target: Target, spill_binding: int | None = None) -> Lowering:
    """Lowers what the Python front end made. `spill_binding` is for the shared memory that does not fit."""
    lowering = Lowering(module, target)
    if is_debugging():
        lowering.validate("the front end")
    if (
        target._is_shader
        and not target.interpreted
        and (regions := crowded_regions(module.entry_points[0].function))
    ):
        lowering.apply(EarlyExits(regions))
    if rounded := {
        scalar_of(each.type) for each in lowering.contents.instructions if may_truncate(each, target)
    }:
        if F16 in rounded:
            lowering.emulated = tuple(sorted({*lowering.emulated, Feature.FLOAT16_ROUNDING}))
        lowering.apply(HalfRounding(target))
    if Feature.BUFFER_FLOAT32_ATOMIC_ADD in lowering.missing and (
        buffers := buffers_to_total(lowering.module, lowering.contents, target)
    ):
        lowering.apply(GroupTotals(buffers))
    if Feature.SUBGROUP_BASIC in lowering.needs and usable_subgroup_size(target) == 1:
        lowering.apply(LoneItemLowering(target))  # even the lane's index must agree with subgroup_size()
    if target._is_shader and lowering._any_lacking(needs_correction):
        lowering.apply(Corrections(target))
    lowering.emulate(None if spill_binding is None else partial(BoundSpilling, (0, spill_binding)))
    if Feature.COOPERATIVE_MATRIX in lowering.needs:
        lowering.apply(MemoryModelUpgrade())
    if target.language == "wgsl":
        lowering.apply(FastMathGuards(target))
    lowering.check()
    if target.language == "spirv":
        lowering.module = with_float_modes(lowering.module, lowering.contents, target)
    return lowering
