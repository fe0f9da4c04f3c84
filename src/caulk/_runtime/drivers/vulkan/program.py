"""A SPIR-V module and its pipelines, one for each group size."""

import ctypes as c
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from caulk._runtime.drivers.interface import Executable
from caulk._runtime.drivers.vulkan import api as vk
from caulk._runtime.drivers.vulkan.bindings import Bindings
from caulk._runtime.drivers.vulkan.calls import array
from caulk._runtime.drivers.vulkan.device import Device
from caulk._system import cache
from caulk._target import Feature

_RELY_ON_SUBGROUP_SIZE = {f for f in Feature if f.startswith("subgroup_")} | {Feature.COOPERATIVE_MATRIX}
_CACHE_HEADER_BYTES = 32
Compiler = Callable[[Callable[[], int]], Future[int]]  # `compile_now` or `compile_soon`


class Program:
    def __init__(
        self, device: Device, executable: Executable, bindings: Bindings | None, compiler: Compiler
    ) -> None:
        assert isinstance(executable.code, bytes)
        self._device, self.executable = device, executable
        self.bindings = bindings
        words = (c.c_uint32 * (len(executable.code) // 4)).from_buffer_copy(executable.code)
        self._module = device.create(
            device.calls.vkCreateShaderModule,
            vk.ShaderModuleCreateInfo(codeSize=c.sizeof(words), pCode=words),
        )
        device.calls.raise_complaints()  # compiling an invalid module can kill the process
        scalars = vk.PushConstantRange(vk.SHADER_STAGE_COMPUTE_BIT, 0, executable.scalar_bytes)
        set_layouts = [bindings.layout] if bindings else []
        self.layout = device.create(
            device.calls.vkCreatePipelineLayout,
            vk.PipelineLayoutCreateInfo(
                setLayoutCount=len(set_layouts),
                pSetLayouts=array(c.c_uint64, set_layouts),
                pushConstantRangeCount=executable.scalar_bytes > 0,
                pPushConstantRanges=c.pointer(scalars),
            ),
        )
        self._pipelines: dict[int, int] = {}
        items = executable.group_items
        self._started = {} if items is None else {items: compiler(partial(self._compile, items))}

    def pipeline(self, group_items: int) -> int:
        if group_items not in self._pipelines:
            started = self._started.pop(group_items, None)
            self._pipelines[group_items] = started.result() if started else self._compile(group_items)
        return self._pipelines[group_items]

    def _compile(self, group_items: int) -> int:
        adapter, executable = self._device.adapter, self.executable
        stage = vk.PipelineShaderStageCreateInfo(
            stage=vk.SHADER_STAGE_COMPUTE_BIT, module=self._module, pName=executable.entry.encode()
        )
        size = c.c_uint32(group_items)
        if executable.group_items is None:
            entry = vk.SpecializationMapEntry(constantID=0, offset=0, size=4)
            stage.pSpecializationInfo = c.pointer(
                vk.SpecializationInfo(1, c.pointer(entry), 4, c.addressof(size))
            )
        subgroup_size = adapter.subgroup_size
        pinned = vk.PipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=subgroup_size)
        if executable.features & _RELY_ON_SUBGROUP_SIZE:
            if adapter.can_pin_subgroups(group_items):
                stage.pNext = c.addressof(pinned)
            if "computeFullSubgroups" in adapter.switches and group_items % subgroup_size == 0:
                stage.flags = vk.PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
        properties = adapter.properties
        key = (
            *(bytes(properties.pipelineCacheUUID), properties.vendorID, properties.deviceID),
            *(properties.driverVersion, adapter.driver.driverInfo),
            *(executable.code, executable.entry, group_items, stage.flags, bool(stage.pNext) * subgroup_size),
        )
        return self._create_pipeline(vk.ComputePipelineCreateInfo(stage=stage, layout=self.layout), key)

    def _create_pipeline(self, request: vk.ComputePipelineCreateInfo, key: cache.Key) -> int:
        device, calls = self._device, self._device.calls
        saved = cache.load("vulkan", key) or b""
        initial = c.create_string_buffer(saved)
        driver_cache = device.create(
            calls.vkCreatePipelineCache,
            vk.PipelineCacheCreateInfo(initialDataSize=len(saved), pInitialData=c.addressof(initial)),
        )
        try:
            pipeline = c.c_uint64()
            calls.vkCreateComputePipelines(
                device.handle, driver_cache, 1, c.byref(request), None, c.byref(pipeline)
            )
            calls.raise_complaints()
            if not saved:
                self._save(driver_cache, key)
        finally:
            calls.vkDestroyPipelineCache(device.handle, driver_cache, None)
        return pipeline.value

    def _save(self, driver_cache: int, key: cache.Key) -> None:
        device, size = self._device, c.c_size_t()
        device.calls.vkGetPipelineCacheData(device.handle, driver_cache, c.byref(size), None)
        if size.value > _CACHE_HEADER_BYTES:
            data = c.create_string_buffer(size.value)
            device.calls.vkGetPipelineCacheData(device.handle, driver_cache, c.byref(size), data)
            cache.store("vulkan", key, data.raw[: size.value])
