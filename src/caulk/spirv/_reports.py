"""What `inspect` returns."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class EntryPoint:
    """`stage` is the execution model. `group_size` is along x, y and z, with None where the host chooses."""

    name: str
    stage: str
    group_size: tuple[int | None, ...]


@dataclass(frozen=True)
class Binding:
    """`kind` is such as "storage_buffer". `count` is None for an array whose length the host chooses."""

    set: int
    binding: int
    kind: str
    count: int | None
    name: str


@dataclass(frozen=True)
class SpecConstant:
    """A specialisation constant, which `lower` can freeze by its `id`."""

    id: int
    dtype: str
    default: bool | int | float
    name: str


@dataclass(frozen=True)
class Need:
    """A feature that the module uses or declares. Without a target, `status` is None and `reason` empty."""

    feature: str
    status: Literal["native", "emulated", "impossible"] | None = None
    reason: str = ""


@dataclass(frozen=True)
class Inspection:
    """`target` is the name of what the needs were compared with, and `refusal` why `lower` would fail for it.

    Of an OpenCL-flavour module, or a library, the bindings and constants are not listed, and the needs are
    those that it declares.
    """

    version: tuple[int, int]
    flavour: Literal["vulkan", "opencl"]
    capabilities: tuple[str, ...]
    entry_points: tuple[EntryPoint, ...]
    imports: tuple[str, ...]
    exports: tuple[str, ...]
    bindings: tuple[Binding, ...] = ()
    push_constant_bytes: int = 0
    spec_constants: tuple[SpecConstant, ...] = ()
    needs: tuple[Need, ...] = ()
    target: str | None = None
    refusal: str | None = None
