"""`lower`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from caulk._errors import InputError
from caulk._lower.foreign.errors import working_on
from caulk._lower.foreign.lowering import lower_binary
from caulk._lower.foreign.specialisation import Number
from caulk._runtime.array.device import Device
from caulk._spirv import grammar
from caulk._spirv.binary import decode, host_order
from caulk._spirv.importer import require_vulkan_compute
from caulk._target import Target
from caulk.spirv._inputs import Profile, Source, choose_target, label_of, read


@dataclass(frozen=True)
class Lowered:
    """A module that `target` can run.

    `emulated` names the features that the module used and the target lacks. `warnings` says what the host
    program must know, such as a specialisation constant that it can no longer set. Where shared memory did
    not fit, the host binds a storage buffer at `spill_binding` of set 0, with `spill_bytes` for each group.
    """

    code: bytes = field(repr=False)
    target: Target
    emulated: tuple[str, ...]
    warnings: tuple[str, ...]
    spill_binding: int | None = None
    spill_bytes: int = 0


def lower(
    module: Source,
    profile: Profile | None = None,
    *,
    device: Device | str | None = None,
    spec: Mapping[int, bool | int | float] | None = None,
    assume: Iterable[str] = (),
) -> Lowered:
    """Rewrites a Vulkan compute module, given as bytes or a path, to need only what its target has.

    The target is `profile` or `device`; with neither, CAULK_PROFILE or else the default Vulkan device.
    `spec` freezes specialisation constants, by id. A module that needs nothing comes back unchanged.
    `assume` names optional capabilities that the target has, though its profile does not say so.
    """
    settings = {_id(id): _setting(value) for id, value in (spec or {}).items()}
    assumed = frozenset(map(_capability, [assume] if isinstance(assume, str) else assume))
    data = read(module)
    with working_on(label_of(module)):
        binary = decode(data)
        require_vulkan_compute(binary)
    target = choose_target(profile, device)
    with working_on(label_of(module)):
        code, emulated, warnings, spilled, slot, _ = lower_binary(binary, target, settings, assumed)
    names, binding = tuple(map(str, emulated)), slot[1] if slot else None
    return Lowered(code or host_order(data), target, names, tuple(warnings), binding, spilled)


def _capability(name: str) -> str:
    if name not in grammar.by_name("Capability"):
        raise InputError(f"{name!r} is not a capability of SPIR-V", hint="`inspect` lists a module's own.")
    return name


def _id(id: Any) -> int:
    if not isinstance(id, int | np.integer):
        raise TypeError(f"a specialisation constant is named by its integer id, not by {id!r}")
    return int(id)


def _setting(value: Any) -> Number:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, Number):
        raise TypeError(f"a specialisation constant takes a number or a bool, not {value!r}")
    return value
