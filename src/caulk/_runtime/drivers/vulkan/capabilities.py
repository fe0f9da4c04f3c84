"""Asks a device which optional capabilities of SPIR-V it accepts. Only foreign modules have use for them."""

import ctypes as c
from dataclasses import replace

from caulk._runtime.drivers.interface import DeviceInfo
from caulk._runtime.drivers.vulkan import api as vk
from caulk._runtime.drivers.vulkan.adapter import Adapter
from caulk._runtime.drivers.vulkan.calls import chain
from caulk._spirv.optional import Offer, optional_capabilities
from caulk._target import Target


class _Switches(vk.Tagged):
    """Any structure of features."""

    TAG = vk.PhysicalDeviceFeatures2.TAG
    _fields_ = (("sType", c.c_int32), ("pNext", c.c_void_p), ("on", c.c_uint32 * 128))


def with_capabilities(info: DeviceInfo) -> Target:
    """The device's target, which lists them if it is Vulkan's."""
    if not isinstance(adapter := info._handle, Adapter):
        return info._target
    sources = adapter.offered | {f"VK_VERSION_1_{minor}" for minor in range(adapter.version[1] + 1)}

    def holds(offer: Offer) -> bool:
        if sources.isdisjoint(offer.sources):
            return False
        return offer.tag is None or offer.since not in sources or _is_on(adapter, offer.tag, offer.switch)

    names = (name for name, offers in optional_capabilities().items() if any(map(holds, offers)))
    return replace(info._target, _capabilities=tuple(names))


def _is_on(adapter: Adapter, tag: int, switch: int) -> bool:
    structures = [_Switches() for _ in range(1 if tag == _Switches.TAG else 2)]
    structures[-1].sType = tag
    adapter.instance.calls.vkGetPhysicalDeviceFeatures2(adapter.handle, chain(structures))
    return bool(structures[-1].on[switch])
