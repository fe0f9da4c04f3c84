"""The device's queue, fed from a ring of command buffers. Submissions are numbered from 1."""

import ctypes as c
from functools import partial
from typing import NamedTuple

from caulk._errors import DeviceError
from caulk._runtime.drivers.vulkan import api as vk
from caulk._runtime.drivers.vulkan.device import Device
from caulk._runtime.drivers.waiting import spin_seconds, wait_while

RING_SLOTS = 64

_WAIT_NANOSECONDS = 100_000_000  # Python handles Ctrl-C only between waits
_MOST_DEFERRED = 16
_STAGES = vk.PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.PIPELINE_STAGE_TRANSFER_BIT
_WRITES = vk.ACCESS_SHADER_WRITE_BIT | vk.ACCESS_TRANSFER_WRITE_BIT
_READS = vk.ACCESS_SHADER_READ_BIT | vk.ACCESS_UNIFORM_READ_BIT | vk.ACCESS_TRANSFER_READ_BIT
_AFTER_EARLIER_WORK = c.byref(vk.MemoryBarrier(srcAccessMask=_WRITES, dstAccessMask=_READS | _WRITES))
_ONE_TIME = c.byref(vk.CommandBufferBeginInfo(flags=vk.COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT))


class _DeferredCopy(NamedTuple):
    source: int
    destination: int
    start: int  # in the destination
    end: int
    region: vk.BufferCopy


class Queue:
    def __init__(self, device: Device) -> None:
        self._device, self._calls = device, device.calls
        self._handle = c.c_void_p()
        self._calls.vkGetDeviceQueue(device.handle, device.adapter.queue_family, 0, c.byref(self._handle))
        flags = vk.COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT | vk.COMMAND_POOL_CREATE_TRANSIENT_BIT
        self._ring = device.command_buffers(RING_SLOTS, flags)[1]
        self._fences = [
            c.c_uint64(device.create(self._calls.vkCreateFence, vk.FenceCreateInfo())) for _ in self._ring
        ]
        self._batch = (c.c_void_p * 2)()
        self._requests = {
            count: c.byref(vk.SubmitInfo(commandBufferCount=count, pCommandBuffers=self._batch))
            for count in (1, 2)
        }
        self._spin_seconds = spin_seconds(device.adapter.kind)
        self._deferred: list[_DeferredCopy] = []
        self._is_recording = False
        self._finished = self._submitted = 0

    def next_slot(self) -> int:
        """The next submission's place in the ring, once its previous occupant has finished."""
        self.wait(self._submitted + 1 - RING_SLOTS)
        return (self._submitted + 1) % RING_SLOTS

    def defer_copy(self, source: int, destination: int, region: vk.BufferCopy) -> int:
        """Has a copy from staging memory travel with the next submission, and gives that one's number."""
        start, end = region.dstOffset, region.dstOffset + region.size
        if len(self._deferred) == _MOST_DEFERRED or any(
            each.destination == destination and each.start < end and start < each.end
            for each in self._deferred
        ):
            self.flush()
        self._deferred.append(_DeferredCopy(source, destination, start, end, region))
        return self._submitted + 1

    def begin(self) -> int:
        """A command buffer whose commands follow all earlier work."""
        commands = self._open()
        self.order(commands)
        return commands

    def order(self, commands: int) -> None:
        self._calls.vkCmdPipelineBarrier(
            commands, _STAGES, _STAGES, 0, 1, _AFTER_EARLIER_WORK, 0, None, 0, None
        )

    def finish(self, *recorded: int) -> int:
        """Submits what `begin` gave, perhaps with a recorded command buffer after it. Gives its number."""
        commands = self._ring[(self._submitted + 1) % RING_SLOTS]
        self._calls.vkEndCommandBuffer(commands)
        self._is_recording = False
        return self._submit(commands, *recorded)

    def submit(self, recorded: int) -> None:
        """Starts a command buffer that orders itself after earlier work."""
        if self._deferred:
            self._open()
            self.finish(recorded)
        else:
            self._discard_abandoned(self._ring[self.next_slot()])
            self._submit(recorded)

    def flush(self) -> None:
        if self._deferred:
            self._open()
            self.finish()

    def drain(self) -> None:
        """Waits for all earlier work."""
        self.flush()
        self.wait(self._submitted)

    def wait(self, number: int) -> None:
        if number <= self._finished:
            return
        if number > self._submitted:
            self.flush()
        calls, device, fence = self._calls, self._device.handle, self._fences[number % RING_SLOTS]
        wait_while(
            partial(calls.vkGetFenceStatus, device, fence),
            self._spin_seconds,
            lambda _: calls.vkWaitForFences(device, 1, c.byref(fence), True, _WAIT_NANOSECONDS),
        )
        self._finished = number

    def _open(self) -> int:
        """The next command buffer, holding the deferred copies."""
        calls, commands = self._calls, self._ring[self.next_slot()]
        self._discard_abandoned(commands)
        self._is_recording = True
        calls.vkBeginCommandBuffer(commands, _ONE_TIME)
        if self._deferred:
            self.order(commands)
            for each in self._deferred:
                calls.vkCmdCopyBuffer(commands, each.source, each.destination, 1, c.byref(each.region))
        return commands

    def _discard_abandoned(self, commands: int) -> None:
        if self._is_recording:  # an exception left it so
            self._calls.vkResetCommandBuffer(commands, 0)
            self._is_recording = False

    def _submit(self, *buffers: int) -> int:
        calls, fence = self._calls, self._fences[(self._submitted + 1) % RING_SLOTS]
        if calls.complaints:
            calls.raise_complaints()  # invalid commands could crash the driver
        self._batch[: len(buffers)] = [*buffers]
        calls.vkResetFences(self._device.handle, 1, c.byref(fence))
        submit, request, deferred = calls.vkQueueSubmit, self._requests[len(buffers)], self._deferred
        # It is counted first, because Python handles Ctrl-C as a call returns, and never just before one.
        self._submitted, self._deferred = self._submitted + 1, []
        try:
            submit(self._handle, 1, request, fence)
        except DeviceError:
            self._submitted, self._deferred = self._submitted - 1, deferred
            raise
        return self._submitted
