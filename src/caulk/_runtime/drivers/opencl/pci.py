"""An OpenCL device's PCI address, which each vendor reports in its own way."""

import ctypes as c
import struct
import sys
from functools import cache
from typing import Any

import pyopencl as cl

_PCI_BUS_INFO_KHR = 0x410F
_TOPOLOGY_AMD, _TOPOLOGY_IS_PCIE = 0x4037, 1
_BUS_NV, _SLOT_NV, _DOMAIN_NV = 0x4008, 0x4009, 0x400A


def pci_address(device: Any) -> str | None:
    extensions = device.extensions.split()
    if "cl_khr_pci_bus_info" in extensions and (place := _query(device, _PCI_BUS_INFO_KHR, "=4I")):
        return _format(*place)
    if "cl_amd_device_attribute_query" in extensions:
        topology = _query(device, _TOPOLOGY_AMD, "=I17x3B")
        if topology and topology[0] == _TOPOLOGY_IS_PCIE:
            return _format(0, *topology[1:])
    if "cl_nv_device_attribute_query" in extensions:
        bus, slot, domain = (_query(device, name, "=I") for name in (_BUS_NV, _SLOT_NV, _DOMAIN_NV))
        if bus and slot:
            return _format(domain[0] if domain else 0, bus[0], slot[0] >> 3, slot[0] & 7)
    return None


def raw_device_info(device: Any, name: int, size: int) -> bytes | None:
    """Asks the driver directly, because pyopencl refuses queries that it does not know."""
    answer = c.create_string_buffer(size)
    query = _get_device_info()
    failed = not query or query(c.c_void_p(device.int_ptr), name, c.c_size_t(size), answer, None)
    return None if failed else answer.raw


@cache
def _get_device_info() -> Any:
    # Looking through pyopencl's own module finds the loader that it is linked to, which may be a private one.
    try:
        return c.CDLL("OpenCL.dll" if sys.platform == "win32" else cl._cl.__file__).clGetDeviceInfo
    except (OSError, AttributeError):
        return None


def _query(device: Any, name: int, layout: str) -> tuple[int, ...] | None:
    answer = raw_device_info(device, name, struct.calcsize(layout))
    return struct.unpack(layout, answer) if answer else None


def _format(domain: int, bus: int, device: int, function: int) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"
