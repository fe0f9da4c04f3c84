"""Targets: the record of features and limits that a module is compiled against."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple

from caulk._target.features import Feature
from caulk._target.policy import POLICIES, Policy, Schedule

Language = Literal["spirv", "opencl", "cuda", "wgsl"]


@dataclass(frozen=True)
class Limits:
    """Sizes that a kernel may not exceed, and the width of a subgroup."""

    group_items: int
    group_counts: tuple[int, int, int]  # groups in one dispatch, the fastest axis first
    shared_bytes: int
    storage_buffers: int
    buffer_bytes: int
    push_constant_bytes: int
    subgroup_size: int


class MatrixShape(NamedTuple):
    """One multiply-accumulate of a matrix unit: (m, k) @ (k, n) + (m, n), with dtypes by name.

    The operand "tf32" is float32 rounded to ten bits of fraction.
    """

    m: int
    n: int
    k: int
    operand: str
    accumulator: str


class FragmentLayout(NamedTuple):
    """How a subgroup holds an accumulator: a grid of lanes takes runs of rows and of columns in turn."""

    shape: MatrixShape
    lanes: tuple[int, int]
    runs: tuple[int, int]
    order: tuple[int, ...]  # where each of a lane's elements comes among them, counting along the rows
    operand_order: tuple[int, ...] | None  # likewise for the first operand, if a lane has the same part of it


@dataclass(frozen=True, repr=False)
class Target:
    """Hardware to compile for, present or not."""

    name: str
    language: Language
    version: tuple[int, int]  # the newest SPIR-V, the OpenCL C or WGSL version, or the compute capability
    features: frozenset[Feature]
    limits: Limits
    schedule: Schedule = "large"
    matrices: tuple[MatrixShape, ...] = ()
    _processors: int = 128  # how many run groups side by side: a guess, unless the driver says
    _vector_lanes: int = 8  # the floats that a CPU's item takes at once
    _assumes_finite: bool = False  # the driver makes 0 of x - x and 0 * x, whatever the module asks for
    _misrounds: tuple[str, ...] = ()  # the opcodes that the driver is known to round wrongly
    _fragments: tuple[FragmentLayout, ...] = ()  # of cooperative matrices, once the device has been asked
    _capabilities: tuple[str, ...] | None = None  # the optional ones of SPIR-V, where they are known
    interpreted: bool = False  # run by the `check` device, for which the front end adds checks

    def __repr__(self) -> str:
        return f"<Target {self.name}>"

    @property
    def _policy(self) -> Policy:
        return POLICIES[self.schedule]

    @property
    def _is_shader(self) -> bool:
        """Whether a graphics driver compiles the code, with the loose arithmetic and the faults of those."""
        return self.language in ("spirv", "wgsl")

    @property
    def _has_simd(self) -> bool:
        """Whether an item gains from vectors of eight, which only OpenCL C can spell."""
        return self.language == "opencl" and not self._policy.in_lockstep

    def _multiplies_in_hardware(self, operand: str) -> bool:
        return self._policy.has_matrix_units and any(each.operand == operand for each in self.matrices)

    def restricted_to(self, profile: "Target", label: str) -> "Target":
        """This target with everything hidden that `profile` lacks, and with the profile's schedules."""
        limits: dict[str, Any] = {
            field.name: min(getattr(self.limits, field.name), getattr(profile.limits, field.name))
            for field in fields(Limits)
        }
        limits["group_counts"] = tuple(map(min, self.limits.group_counts, profile.limits.group_counts))
        limits["subgroup_size"] = self.limits.subgroup_size  # the one fact that cannot be hidden
        same_language = self.language == profile.language
        return replace(
            self,
            name=f"{self.name} (profile {label})",
            version=min(self.version, profile.version) if same_language else self.version,
            features=self.features & profile.features,
            limits=Limits(**limits),
            schedule=profile.schedule,
            _processors=(profile if self.schedule != profile.schedule else self)._processors,
            matrices=tuple(shape for shape in self.matrices if shape in profile.matrices),
        )._limited_to(profile._capabilities)

    def _limited_to(self, capabilities: tuple[str, ...] | None) -> "Target":
        """Where either list is unknown, the other holds."""
        if capabilities is None:
            return self
        own = capabilities if self._capabilities is None else self._capabilities
        return replace(self, _capabilities=tuple(each for each in own if each in capabilities))
