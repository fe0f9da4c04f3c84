"""Turns what a caller passes into a binary and a target."""

import os

from caulk._errors import InputError
from caulk._runtime.array.device import Device
from caulk._runtime.drivers.discovery import select_device
from caulk._runtime.drivers.vulkan.capabilities import with_capabilities
from caulk._spirv.binary import MOST_BYTES
from caulk._target import Target, named_target

Source = bytes | bytearray | memoryview | str | os.PathLike[str]
Profile = Target | str | os.PathLike[str]


def label_of(source: Source) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else ""


def read(source: Source) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"a module is given as bytes or as a path, not as {type(source).__name__}")
    try:
        with open(source, "rb") as file:
            return file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{label_of(source)} cannot be read: {error.strerror}") from None


def choose_target(profile: Profile | None, device: Device | str | None) -> Target:
    """A device that is named together with a profile is seen through it."""
    if profile is None and not isinstance(device, Device):
        profile = os.environ.get("CAULK_PROFILE") or None
    wanted = profile if profile is None or isinstance(profile, Target) else named_target(profile)
    if device is None and wanted is not None:
        target = wanted
    else:
        target = _target_of(device or _default_spec())
        if wanted is not None:
            target = target.restricted_to(
                wanted, wanted.name if isinstance(profile, Target) else str(profile)
            )
    if target.language != "spirv":
        raise InputError(
            f"{target.name} does not take Vulkan's SPIR-V", hint="Name a Vulkan device or profile."
        )
    return target


def _target_of(device: Device | str) -> Target:
    if isinstance(device, Device):
        return device.target._limited_to(_target_of(device.spec)._capabilities)
    return with_capabilities(select_device(device))


def _default_spec() -> str:
    spec = os.environ.get("CAULK_DEVICE", "")
    return spec if spec.strip().lower().startswith("vulkan") else "vulkan"
