"""A physical device: what it offers, and which of that Caulk enables."""

import ctypes as c
from typing import Any, NamedTuple, TypeVar

from caulk._integers import power_of_two_below
from caulk._runtime.drivers.interface import VENDORS, Kind, c_text
from caulk._runtime.drivers.vulkan import api as vk
from caulk._runtime.drivers.vulkan.calls import chain, listed
from caulk._runtime.drivers.vulkan.instance import Instance, unpack_version
from caulk._target import Feature

_Properties = TypeVar("_Properties", bound=vk.Tagged)
_KINDS: dict[int, Kind] = {
    vk.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: "gpu",
    vk.PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: "gpu",
    vk.PHYSICAL_DEVICE_TYPE_CPU: "cpu",
}


class _Option(NamedTuple):
    """A part of Vulkan that comes as an extension, or as standard from version `core`."""

    extension: str
    core: tuple[int, int] | None
    switches: type[vk.Tagged] | None = None


_CONTROLS = _Option("VK_KHR_shader_float_controls", (1, 2))
_SPIRV_1_4 = _Option("VK_KHR_spirv_1_4", (1, 2))
_SIZE_CONTROL = _Option("VK_EXT_subgroup_size_control", (1, 3), vk.PhysicalDeviceSubgroupSizeControlFeatures)
_DOT_PRODUCTS = _Option(
    "VK_KHR_shader_integer_dot_product", (1, 3), vk.PhysicalDeviceShaderIntegerDotProductFeatures
)
_OPTIONS = (
    _DOT_PRODUCTS,
    _CONTROLS,
    _SPIRV_1_4,
    _SIZE_CONTROL,
    _Option("VK_KHR_16bit_storage", (1, 1), vk.PhysicalDevice16BitStorageFeatures),
    _Option("VK_KHR_variable_pointers", (1, 1), vk.PhysicalDeviceVariablePointersFeatures),
    _Option("VK_KHR_8bit_storage", (1, 2), vk.PhysicalDevice8BitStorageFeatures),
    _Option("VK_KHR_shader_float16_int8", (1, 2), vk.PhysicalDeviceShaderFloat16Int8Features),
    _Option("VK_KHR_shader_atomic_int64", (1, 2), vk.PhysicalDeviceShaderAtomicInt64Features),
    _Option("VK_KHR_buffer_device_address", (1, 2), vk.PhysicalDeviceBufferDeviceAddressFeatures),
    _Option("VK_KHR_vulkan_memory_model", (1, 2), vk.PhysicalDeviceVulkanMemoryModelFeatures),
    _Option(
        "VK_KHR_shader_subgroup_extended_types", (1, 2), vk.PhysicalDeviceShaderSubgroupExtendedTypesFeatures
    ),
    _Option("VK_KHR_maintenance4", (1, 3), vk.PhysicalDeviceMaintenance4Features),
    _Option("VK_KHR_shader_non_semantic_info", (1, 3)),
    _Option("VK_EXT_shader_atomic_float", None, vk.PhysicalDeviceShaderAtomicFloatFeaturesEXT),
    _Option("VK_EXT_shader_atomic_float2", None, vk.PhysicalDeviceShaderAtomicFloat2FeaturesEXT),
    _Option("VK_KHR_cooperative_matrix", None, vk.PhysicalDeviceCooperativeMatrixFeaturesKHR),
    _Option("VK_KHR_shader_bfloat16", None, vk.PhysicalDeviceShaderBfloat16FeaturesKHR),
    _Option("VK_KHR_portability_subset", None),  # must be enabled wherever it is offered
)

# The switches, all of which a feature needs.
FEATURE_SWITCHES = {
    Feature.INT8: "shaderInt8",
    Feature.INT16: "shaderInt16",
    Feature.INT64: "shaderInt64",
    Feature.FLOAT16: "shaderFloat16",
    Feature.BFLOAT16: "shaderBFloat16Type",
    Feature.FLOAT64: "shaderFloat64",
    Feature.STORAGE8: "storageBuffer8BitAccess",
    Feature.STORAGE16: "storageBuffer16BitAccess",
    Feature.UNIFORM8: "uniformAndStorageBuffer8BitAccess",
    Feature.UNIFORM16: "uniformAndStorageBuffer16BitAccess",
    Feature.PUSH_CONSTANT8: "storagePushConstant8",
    Feature.PUSH_CONSTANT16: "storagePushConstant16",
    Feature.BUFFER_INT64_ATOMICS: "shaderBufferInt64Atomics",
    Feature.SHARED_INT64_ATOMICS: "shaderSharedInt64Atomics",
    Feature.BUFFER_FLOAT32_ATOMIC_EXCHANGE: "shaderBufferFloat32Atomics",
    Feature.SHARED_FLOAT32_ATOMIC_EXCHANGE: "shaderSharedFloat32Atomics",
    Feature.BUFFER_FLOAT32_ATOMIC_ADD: "shaderBufferFloat32AtomicAdd",
    Feature.SHARED_FLOAT32_ATOMIC_ADD: "shaderSharedFloat32AtomicAdd",
    Feature.BUFFER_FLOAT32_ATOMIC_MIN_MAX: "shaderBufferFloat32AtomicMinMax",
    Feature.SHARED_FLOAT32_ATOMIC_MIN_MAX: "shaderSharedFloat32AtomicMinMax",
    Feature.BUFFER_FLOAT64_ATOMIC_EXCHANGE: "shaderBufferFloat64Atomics",
    Feature.SHARED_FLOAT64_ATOMIC_EXCHANGE: "shaderSharedFloat64Atomics",
    Feature.BUFFER_FLOAT64_ATOMIC_ADD: "shaderBufferFloat64AtomicAdd",
    Feature.SHARED_FLOAT64_ATOMIC_ADD: "shaderSharedFloat64AtomicAdd",
    Feature.BUFFER_FLOAT64_ATOMIC_MIN_MAX: "shaderBufferFloat64AtomicMinMax",
    Feature.SHARED_FLOAT64_ATOMIC_MIN_MAX: "shaderSharedFloat64AtomicMinMax",
    Feature.BUFFER_FLOAT16_ATOMICS: "shaderBufferFloat16Atomics shaderBufferFloat16AtomicAdd "
    "shaderBufferFloat16AtomicMinMax",
    Feature.SHARED_FLOAT16_ATOMICS: "shaderSharedFloat16Atomics shaderSharedFloat16AtomicAdd "
    "shaderSharedFloat16AtomicMinMax",
    Feature.SUBGROUP_EXTENDED_TYPES: "shaderSubgroupExtendedTypes",
    Feature.COOPERATIVE_MATRIX: "cooperativeMatrix vulkanMemoryModel",
    Feature.BUFFER_ADDRESS: "bufferDeviceAddress",
    Feature.VARIABLE_POINTERS: "variablePointersStorageBuffer",
    Feature.SHARED_VARIABLE_POINTERS: "variablePointers",
    Feature.MEMORY_MODEL: "vulkanMemoryModel",
}
_WANTED_SWITCHES = {
    *" ".join(FEATURE_SWITCHES.values()).split(),
    "computeFullSubgroups",
    "maintenance4",
    "shaderBFloat16CooperativeMatrix",
    "shaderIntegerDotProduct",
    "subgroupSizeControl",
    "vulkanMemoryModelDeviceScope",
}


class Adapter:
    def __init__(self, instance: Instance, handle: int) -> None:
        self.instance = instance
        self.handle = handle
        calls = instance.calls
        self.properties = vk.PhysicalDeviceProperties()
        calls.vkGetPhysicalDeviceProperties(handle, c.byref(self.properties))
        self.name = c_text(self.properties.deviceName)
        self.vendor = VENDORS.get(self.properties.vendorID, f"vendor {self.properties.vendorID:#06x}")
        self.kind: Kind = _KINDS.get(self.properties.deviceType, "integrated")
        self.limits = self.properties.limits
        self.version = min(unpack_version(self.properties.apiVersion), instance.version)
        offered = listed(calls.vkEnumerateDeviceExtensionProperties, vk.ExtensionProperties, handle, None)
        self.offered = {extension.extensionName.decode() for extension in offered}
        self.memory = vk.PhysicalDeviceMemoryProperties()
        calls.vkGetPhysicalDeviceMemoryProperties(handle, c.byref(self.memory))
        families = listed(calls.vkGetPhysicalDeviceQueueFamilyProperties, vk.QueueFamilyProperties, handle)
        computing = [i for i, family in enumerate(families) if family.queueFlags & vk.QUEUE_COMPUTE_BIT]
        self.usable = self.version >= (1, 1) and bool(computing)
        if not self.usable:
            return
        self.queue_family = computing[0]
        self.timestamp_bits: int = families[self.queue_family].timestampValidBits

        self.subgroups = self._query(vk.PhysicalDeviceSubgroupProperties)
        self.size_control = self._query(vk.PhysicalDeviceSubgroupSizeControlProperties, _SIZE_CONTROL)
        self.float_controls = self._query(vk.PhysicalDeviceFloatControlsProperties, _CONTROLS)
        self.dot_products = self._query(vk.PhysicalDeviceShaderIntegerDotProductProperties, _DOT_PRODUCTS)
        self.driver = self._query(
            vk.PhysicalDeviceDriverProperties, _Option("VK_KHR_driver_properties", (1, 2))
        )
        pci = _Option("VK_EXT_pci_bus_info", None)
        self.pci = self._query(vk.PhysicalDevicePCIBusInfoPropertiesEXT) if self._has(pci) else None
        self.processors: int | None = None
        if self._has(_Option("VK_NV_shader_sm_builtins", None)):
            self.processors = self._query(vk.PhysicalDeviceShaderSMBuiltinsPropertiesNV).shaderSMCount
        elif self._has(_Option("VK_AMD_shader_core_properties2", None)):
            self.processors = self._query(vk.PhysicalDeviceShaderCoreProperties2AMD).activeComputeUnitCount
        self.allocation_bytes: int = self._query(
            vk.PhysicalDeviceMaintenance3Properties
        ).maxMemoryAllocationSize

        options = [option for option in _OPTIONS if self._has(option)]
        self.extensions = [option.extension for option in options if not self._is_core(option)]
        self.switches: set[str] = set()
        self.feature_chain = [vk.PhysicalDeviceFeatures2(), *(o.switches() for o in options if o.switches)]
        calls.vkGetPhysicalDeviceFeatures2(handle, chain(self.feature_chain))
        for structure in (self.feature_chain[0].features, *self.feature_chain[1:]):
            self._keep_wanted_switches(structure)

    @property
    def spirv_version(self) -> tuple[int, int]:
        # SPIR-V 1.6 lets the subgroup size vary unless it is pinned, and the compiler relies on the size.
        size_varies = self.size_control.minSubgroupSize != self.size_control.maxSubgroupSize
        if self.version >= (1, 3) and (self.can_pin_subgroups(1) or not size_varies):
            return 1, 6
        if self.version >= (1, 2):
            return 1, 5
        return (1, 4) if self._has(_SPIRV_1_4) else (1, 3)

    @property
    def subgroup_size(self) -> int:
        """Intel's subgroups share a fixed store of registers, of which its usual 32 items get too few."""
        least = self.size_control.minSubgroupSize
        is_narrowed = self.vendor == "Intel" and self._can_pin(least, 1)
        return int(least if is_narrowed else self.subgroups.subgroupSize)

    @property
    def group_items(self) -> int:
        """The most, at any of which the subgroups have that size."""
        most = min(self.limits.maxComputeWorkGroupInvocations, self.limits.maxComputeWorkGroupSize[0])
        if self.subgroup_size != self.subgroups.subgroupSize:
            pinned = self.size_control.maxComputeWorkgroupSubgroups * self.subgroup_size
            most = min(most, power_of_two_below(pinned))
        return int(most)

    def can_pin_subgroups(self, group_items: int) -> bool:
        return self._can_pin(self.subgroup_size, group_items)

    def _can_pin(self, size: int, group_items: int) -> bool:
        control = self.size_control
        return bool(
            "subgroupSizeControl" in self.switches
            and control.requiredSubgroupSizeStages & vk.SHADER_STAGE_COMPUTE_BIT
            and control.minSubgroupSize <= size <= control.maxSubgroupSize
            and group_items <= control.maxComputeWorkgroupSubgroups * size
        )

    def _is_core(self, option: _Option) -> bool:
        return option.core is not None and self.version >= option.core

    def _has(self, option: _Option) -> bool:
        return self._is_core(option) or option.extension in self.offered

    def _query(self, kind: type[_Properties], option: _Option | None = None) -> _Properties:
        """A structure of properties, which is all zeros if the device lacks `option`."""
        properties = kind()
        if option is None or self._has(option):
            head = vk.PhysicalDeviceProperties2(pNext=c.addressof(properties))
            self.instance.calls.vkGetPhysicalDeviceProperties2(self.handle, c.byref(head))
        return properties

    def _keep_wanted_switches(self, structure: Any) -> None:
        for name, _ in structure._fields_:
            if name in _WANTED_SWITCHES and getattr(structure, name):
                self.switches.add(name)
            elif name not in ("sType", "pNext"):
                setattr(structure, name, False)
