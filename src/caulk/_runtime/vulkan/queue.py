"""The device's queue, fed from a ring of command buffers. Submissions are numbered from 1."""

import ctypes as c

from caulk._runtime.vulkan import api as vk
from caulk._runtime.vulkan.device import Device

RING_SLOTS = 64

_WAIT_NANOSECONDS = 100_000_000  # Python handles Ctrl-C only between waits
_STAGES = vk.PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.PIPELINE_STAGE_TRANSFER_BIT
_WRITES = vk.ACCESS_SHADER_WRITE_BIT | vk.ACCESS_TRANSFER_WRITE_BIT
_READS = vk.ACCESS_SHADER_READ_BIT | vk.ACCESS_UNIFORM_READ_BIT | vk.ACCESS_TRANSFER_READ_BIT
_AFTER_EARLIER_WORK = c.byref(vk.MemoryBarrier(srcAccessMask=_WRITES, dstAccessMask=_READS | _WRITES))
_ONE_TIME = c.byref(vk.CommandBufferBeginInfo(flags=vk.COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT))


class Submission:
    """A command buffer, with the structure that submits it."""

    def __init__(self, commands: int) -> None:
        self.commands = commands
        self.request = c.byref(
            vk.SubmitInfo(commandBufferCount=1, pCommandBuffers=(c.c_void_p * 1)(commands))
        )


class Queue:
    def __init__(self, device: Device) -> None:
        self._device, self._calls = device, device.calls
        self._handle = c.c_void_p()
        self._calls.vkGetDeviceQueue(device.handle, device.adapter.queue_family, 0, c.byref(self._handle))
        flags = vk.COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT | vk.COMMAND_POOL_CREATE_TRANSIENT_BIT
        self._ring = [Submission(commands) for commands in device.command_buffers(RING_SLOTS, flags)[1]]
        self._fences = [
            c.c_uint64(device.create(self._calls.vkCreateFence, vk.FenceCreateInfo())) for _ in self._ring
        ]
        self._is_recording = False
        self._finished = 0
        self.submitted = 0

    def next_slot(self) -> int:
        """The next submission's place in the ring, once its previous occupant has finished."""
        self.wait(self.submitted + 1 - RING_SLOTS)
        return (self.submitted + 1) % RING_SLOTS

    def begin(self) -> int:
        """A command buffer whose commands follow all earlier work."""
        commands = self._ring[self.next_slot()].commands
        if self._is_recording:  # an exception abandoned it
            self._calls.vkResetCommandBuffer(commands, 0)
        self._is_recording = True
        self._calls.vkBeginCommandBuffer(commands, _ONE_TIME)
        self.order(commands)
        return commands

    def order(self, commands: int) -> None:
        self._calls.vkCmdPipelineBarrier(
            commands, _STAGES, _STAGES, 0, 1, _AFTER_EARLIER_WORK, 0, None, 0, None
        )

    def finish(self) -> int:
        """Submits what `begin` gave, and gives its number."""
        submission = self._ring[(self.submitted + 1) % RING_SLOTS]
        self._calls.vkEndCommandBuffer(submission.commands)
        self._is_recording = False
        return self.submit(submission)

    def submit(self, submission: Submission) -> int:
        calls = self._calls
        if calls.complaints:
            calls.raise_complaints()  # invalid commands could crash the driver
        slot = self.next_slot()
        if self._is_recording:
            calls.vkResetCommandBuffer(self._ring[slot].commands, 0)
            self._is_recording = False
        fence = self._fences[slot]
        calls.vkResetFences(self._device.handle, 1, c.byref(fence))
        try:
            calls.vkQueueSubmit(self._handle, 1, submission.request, fence)
        except KeyboardInterrupt:
            self._recover()
            raise
        self.submitted += 1
        return self.submitted

    def wait(self, number: int) -> None:
        if number > self._finished:
            fence = c.byref(self._fences[number % RING_SLOTS])
            while self._calls.vkWaitForFences(self._device.handle, 1, fence, True, _WAIT_NANOSECONDS):
                pass
            self._finished = number

    def _recover(self) -> None:
        """Frees the whole ring when it is unknown whether the last submission happened."""
        self._calls.vkQueueWaitIdle(self._handle)
        self._finished = self.submitted
