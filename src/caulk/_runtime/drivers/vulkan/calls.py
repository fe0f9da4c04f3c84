"""Calls into Vulkan, with failures as exceptions."""

import ctypes as c
from collections.abc import Callable, Sequence
from typing import Any

from caulk._errors import DeviceError
from caulk._runtime.drivers.interface import OutOfMemoryError
from caulk._runtime.drivers.vulkan import api as vk

function_type = getattr(c, "WINFUNCTYPE", c.CFUNCTYPE)

_EXHAUSTED = (vk.ERROR_OUT_OF_HOST_MEMORY, vk.ERROR_OUT_OF_DEVICE_MEMORY, vk.ERROR_TOO_MANY_OBJECTS)
_LOST_HINT = "A kernel may have run too long or gone out of bounds. CAULK_DEBUG=1 checks bounds."


class Calls:
    """The commands of the loader, an instance or a device, as attributes that are looked up on first use."""

    def __init__(self, find_address: Callable[[bytes], int | None], complaints: list[str]) -> None:
        self._find_address = find_address
        self.complaints = complaints  # the validation layer's errors that have not been raised yet

    def __getattr__(self, name: str) -> Any:
        if name not in vk.COMMANDS:
            raise AttributeError(name)
        address = self._find_address(name.encode())
        if not address:
            raise DeviceError(f"the Vulkan library lacks {name}")
        command = function_type(*vk.COMMANDS[name])(address)
        if command.restype is c.c_int32:

            def check(result: int, *_: Any) -> int:
                if result < 0:
                    self.raise_complaints()
                    raise _failure(name, result)
                return result

            command.errcheck = check
        setattr(self, name, command)
        return command

    def raise_complaints(self) -> None:
        if self.complaints:
            text = "\n".join(dict.fromkeys(self.complaints))
            self.complaints.clear()
            raise DeviceError(f"the Vulkan validation layer reports:\n{text}")


def _failure(command: str, result: int) -> DeviceError:
    message = f"{command} failed with {vk.ERROR_NAMES.get(result, result)}"
    if result in _EXHAUSTED:
        return OutOfMemoryError(message)
    return DeviceError(message, hint=_LOST_HINT if result == vk.ERROR_DEVICE_LOST else "")


def array(element: Any, items: Sequence[Any]) -> Any:
    return (element * len(items))(*items)


def names(strings: Sequence[str]) -> Any:
    return array(c.c_char_p, [string.encode() for string in strings])


def listed(command: Any, element: Any, *arguments: Any) -> list[Any]:
    """The results of a command that is called once for a count and again to fill an array."""
    count = c.c_uint32()
    command(*arguments, c.byref(count), None)
    items = array(element, [element() for _ in range(count.value)])
    if count.value:
        command(*arguments, c.byref(count), items)
    return list(items[: count.value])


def chain(structures: Sequence[vk.Tagged]) -> int | None:
    """Links structures through pNext, and gives the first one's address. The caller keeps them alive."""
    following = None
    for structure in reversed(structures):
        structure.pNext = following
        following = c.addressof(structure)
    return following
