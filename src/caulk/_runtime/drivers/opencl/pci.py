"""An OpenCL device's PCI address, which each vendor reports in its own way."""

import ctypes as c
import struct
import sys
from typing import Any

from caulk._runtime.drivers.interface import format_pci_address
from caulk._runtime.drivers.opencl.direct import loader_function

_PCI_BUS_INFO_KHR = 0x410F
_TOPOLOGY_AMD, _TOPOLOGY_IS_PCIE = 0x4037, 1
_BUS_NV, _SLOT_NV, _DOMAIN_NV = 0x4008, 0x4009, 0x400A


def pci_address(device: Any) -> str | None:
    extensions = device.extensions.split()
    if "cl_khr_pci_bus_info" in extensions and (place := _query(device, _PCI_BUS_INFO_KHR, "=4I")):
        return format_pci_address(*place)
    if "cl_amd_device_attribute_query" in extensions:
        topology = _query(device, _TOPOLOGY_AMD, "=I17x3B")
        if topology and topology[0] == _TOPOLOGY_IS_PCIE:
            return format_pci_address(0, *topology[1:])
    if "cl_nv_device_attribute_query" in extensions:
        bus, slot, domain = (_query(device, name, "=I") for name in (_BUS_NV, _SLOT_NV, _DOMAIN_NV))
        if bus and slot:
            return format_pci_address(domain[0] if domain else 0, bus[0], slot[0] >> 3, slot[0] & 7)
    return None


def raw_device_info(device: Any, name: int, size: int) -> bytes | None:
    """Asks the driver directly, because pyopencl refuses queries that it does not know."""
    answer = c.create_string_buffer(size)
    query = loader_function("clGetDeviceInfo", "OpenCL.dll" if sys.platform == "win32" else None)
    failed = not query or query(c.c_void_p(device.int_ptr), name, c.c_size_t(size), answer, None)
    return None if failed else answer.raw


def _query(device: Any, name: int, layout: str) -> tuple[int, ...] | None:
    answer = raw_device_info(device, name, struct.calcsize(layout))
    return struct.unpack(layout, answer) if answer else None
