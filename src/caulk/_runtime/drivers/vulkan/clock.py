"""Timestamps from the device's clock."""

import ctypes as c
import weakref
from dataclasses import dataclass

from caulk._runtime.drivers.vulkan import api as vk
from caulk._runtime.drivers.vulkan.device import Device
from caulk._runtime.drivers.vulkan.queue import Queue

_QUERIES_PER_POOL = 64


@dataclass
class _Query:
    pool: int
    index: int
    submission: int


class DeviceClock:
    def __init__(self, device: Device, queue: Queue) -> None:
        self._device, self._queue = device, queue
        self._spare: list[tuple[int, int]] = []

    def timestamp(self) -> _Query:
        calls = self._device.calls
        if not self._spare:
            request = vk.QueryPoolCreateInfo(queryType=vk.QUERY_TYPE_TIMESTAMP, queryCount=_QUERIES_PER_POOL)
            pool = self._device.create(calls.vkCreateQueryPool, request)
            self._spare += [(pool, index) for index in range(_QUERIES_PER_POOL)]
        pool, index = self._spare.pop()
        commands = self._queue.begin()
        calls.vkCmdResetQueryPool(commands, pool, index, 1)
        calls.vkCmdWriteTimestamp(commands, vk.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, index)
        query = _Query(pool, index, self._queue.finish())
        weakref.finalize(query, self._spare.append, (pool, index))
        return query

    def elapsed(self, start: _Query, end: _Query) -> float:
        adapter = self._device.adapter
        ticks = (self._read(end) - self._read(start)) % (1 << adapter.timestamp_bits)
        return float(ticks * adapter.limits.timestampPeriod * 1e-9)

    def _read(self, query: _Query) -> int:
        self._queue.wait(query.submission)
        device, ticks = self._device, c.c_uint64()
        flags = vk.QUERY_RESULT_64_BIT | vk.QUERY_RESULT_WAIT_BIT
        device.calls.vkGetQueryPoolResults(
            device.handle, query.pool, query.index, 1, 8, c.byref(ticks), 8, flags
        )
        return ticks.value
