"""NVIDIA's matrix units and copy engines for the interpreter, as the PTX manual describes them.

Whatever is asynchronous happens as late as it may, and its destination is NaN until then, so a missing wait
gives a wrong result. Items run in step, which hides a missing barrier; the `check` device finds those.
"""

from collections import Counter
from dataclasses import replace
from math import prod

import numpy as np
import support

import caulk as ck
from caulk._ir.nodes import TRUE
from caulk._lang import checks
from caulk._runtime.drivers.check import driver
from caulk._runtime.drivers.check.interpreter import Interpreter
from caulk._runtime.drivers.check.program import Program

_DTYPES = {"tf32": np.float32, "bfloat16": ck.bfloat16}
_SWIZZLE_PERIOD = 1024
_TENSOR_MAPS = []
executed = Counter()


def _swizzled(addresses):
    return addresses ^ (addresses >> 7 & 7) << 4


def _by_lanes(words, dtype):
    """Registers of (count, item) as (count, warp, line, element): lanes 4g to 4g + 3 share line g."""
    words = np.ascontiguousarray(words)
    elements = words.view(_DTYPES.get(dtype, dtype)).astype(np.float64)
    return elements.reshape(len(words), words.shape[1] // 32, 8, -1)


def _left_operand(words, dtype, rows):
    """As (warp, row, depth)."""
    lines, halves = _by_lanes(words, dtype), rows // 8
    return np.concatenate([np.concatenate(lines[half::halves], -1) for half in range(halves)], 1)


def _added(total, product):
    """`product` is (warp, row, column). A lane has two columns of every eight, in rows 8 apart."""
    warps, rows, columns = product.shape
    parts = product.reshape(warps, rows // 8, 8, columns // 8, 4, 2).transpose(3, 1, 5, 0, 2, 4)
    parts = parts.reshape(-1, warps * 32)
    return total + (parts if total.dtype.kind == "f" else parts.astype(np.int64)).astype(total.dtype)


class Model(Interpreter):
    """Runs one group."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.copies, self.products, self.barriers, self.operands = [[]], [[]], {}, []

    def _effect(self, node, operands, active):
        if not node.op.startswith(("Warp", "Async", "Tensor")):
            return super()._effect(node, operands, active)
        executed[node.op] += 1
        self.active = active
        return getattr(self, node.op)(*operands)

    def everyones(self, values):
        return np.broadcast_to(values, (*values.shape[:-1], self._batch.size))

    def same(self, values):
        (value,) = set(self.active.select(values).tolist())
        return value

    def ignore(self, *_):
        pass

    WarpResidency = WarpSync = WarpgroupFence = TensorPublish = ignore

    def WarpUniform(self, value):
        return value

    WarpgroupSettle = WarpUniform

    def WarpElect(self):
        return (self._batch.local % 32 == 0).astype(np.uint32)

    def WarpRound(self, x):
        return x.view(np.uint32) + 0x1000 & 0xFFFFE000

    def WarpLoadMatrix(self, place, transposed):
        rows = place.data[self.everyones(place.offsets)[:, None] + np.arange(16)]
        assert not (place.offsets % 16).any()
        matrices = rows.view(np.uint16).reshape(-1, 4, 8, 8)
        matrices = (matrices.mT if transposed else matrices).transpose(1, 0, 2, 3)
        return np.ascontiguousarray(matrices).view(np.uint32).reshape(4, -1)

    def WarpMultiply(self, m, k, dtype, count, *values):
        *words, total = map(self.everyones, values)
        a, b = _left_operand(words[:count], dtype, m), np.concatenate(_by_lanes(words[count:], dtype), -1)
        assert a.shape[-1] == k
        return _added(total, a @ b.mT)

    def WarpgroupOperand(self, place, panel_bytes):
        assert len(place.data) % _SWIZZLE_PERIOD == 0 and not (place.offsets % _SWIZZLE_PERIOD).any()
        self.operands.append((place.data, panel_bytes))
        return (len(self.operands) - 1 << 32 | place.offsets >> 4).astype(np.uint64)

    def described(self, description, lines, dtype, transposed):
        """As (line, depth)."""
        (data, panel_bytes), start = self.operands[description >> 32], (description & 0xFFFFFFFF) << 4
        dtype = np.dtype(_DTYPES.get(dtype, dtype))
        line, k = np.ogrid[:lines, : 32 // dtype.itemsize]
        if transposed:
            addresses = line // 64 * panel_bytes + k * 128 + line % 64 * 2
        else:
            addresses = line * 128 + k * dtype.itemsize
        return data.view(dtype)[_swizzled(start + addresses) // dtype.itemsize].astype(np.float64)

    def WarpgroupMultiply(self, k, dtype, *operands):
        *a, b, b_transposed, total = operands
        result, columns = np.full(self.everyones(total).shape, np.nan).astype(total.dtype), 2 * len(total)

        def finish():
            if len(a) == 4:
                left = _left_operand(list(map(self.everyones, a)), dtype, 16)
            else:
                each = self.everyones(a[0])[::128].tolist()
                left = np.concatenate([self.described(x, 64, dtype, a[1]) for x in each]).reshape(-1, 16, k)
            result[...] = _added(total, left @ self.described(int(b[0]), columns, dtype, b_transposed).T)

        self.products[-1].append(finish)
        return result

    def WarpgroupCommit(self):
        self.products.append([])

    def WarpgroupWait(self, left):
        _finish(self.products, left)

    def AsyncCopy(self, target, source, size):
        to, start, size = map(self.active.select, (target.offsets, source.offsets, size))
        read = np.zeros((len(to), 16), np.uint8)
        assert not (start[size > 0] % 16).any() and (start[size > 0] >= 0).all()
        read[size > 0] = source.data[start[size > 0, None] + np.arange(16)]
        self.copies[-1].append(_late_write(target.data, to[:, None] + np.arange(16), read))

    def AsyncCommit(self):
        self.copies.append([])

    def AsyncWait(self, left):
        _finish(self.copies, left)

    def barrier_at(self, place):
        return self.barriers[id(place.data), self.same(place.offsets)]

    def TensorBarrierInit(self, place, arrivals):
        for offset in self.active.select(place.offsets).tolist():
            self.barriers[id(place.data), offset] = {"phase": 0, "bytes": None, "writes": []}

    def TensorBarrierExpect(self, place, size):
        assert self.active.count == 1 and self.barrier_at(place)["bytes"] is None
        self.barrier_at(place)["bytes"] = self.same(size)

    def TensorBarrierWait(self, place, parity):
        barrier = self.barrier_at(place)
        if barrier["phase"] == self.same(parity):
            assert barrier["bytes"] == 0, "this would never end"
            for write in barrier["writes"]:
                write()
            barrier.update(phase=1 - barrier["phase"], bytes=None, writes=[])

    def TensorCount(self, place, last):
        counts, old = place.data.view(np.uint32), np.zeros(self._batch.size, np.uint32)
        for item in self.active.items:
            old[item] = counts[self.same(place.offsets) // 4]
            counts[self.same(place.offsets) // 4] = (old[item] + 1) % (last[0] + 1)
        return old

    def TensorLoad(self, rank, _, described, target, barrier, *coordinates):
        number = int(described.data[self.same(described.offsets) :][:4].view(np.uint32)[0])
        memory, itemsize, layout, rows = _TENSOR_MAPS[number]
        *batch, top, left = (self.same(each.view(np.int32)) for each in coordinates[::-1])
        start = self.same(target.offsets)
        assert left * itemsize % 16 == 0 == start % _SWIZZLE_PERIOD and len(batch) + 2 == rank
        row, column = np.ogrid[top : top + rows, left : left + 128 // itemsize]
        index = *batch, row, column
        places = layout.offset + sum(at * stride for at, stride in zip(index, layout.strides, strict=True))
        inside = prod((at >= 0) & (at < size) for at, size in zip(index, layout.shape, strict=True)) > 0
        box = np.where(inside, memory.data.view(f"u{itemsize}")[places * inside], 0).view(np.uint8)
        write = _late_write(target.data, _swizzled(start + np.arange(box.size)), box.reshape(-1))
        self.barrier_at(barrier)["writes"].append(write)
        self.barrier_at(barrier)["bytes"] -= box.size

    def run(self):
        super().run()
        assert not any(self.copies) and not any(each["writes"] for each in self.barriers.values())


def _late_write(memory, places, values):
    memory[places] = 0xFF
    return lambda: memory.__setitem__(places, values)


def _finish(batches, left):
    """The last batch is still open."""
    while len(batches) > left + 1:
        for action in batches.pop(0):
            action()


def _tensor_map(self, memory, itemsize, layout, rows, *_):
    assert not any(each * itemsize % 16 for each in (layout.offset, *layout.strides[:-1]))
    assert layout.strides[-1] == 1 and min(layout.shape) > 0 and rows <= 256
    _TENSOR_MAPS.append((memory, itemsize, layout, rows))
    return (len(_TENSOR_MAPS) - 1).to_bytes(128, "little")


def modelled(monkeypatch, architecture):
    """A device that compiles as for that architecture. `executed` counts what it runs from now on."""
    monkeypatch.setattr(driver, "Interpreter", Model)
    monkeypatch.setattr(driver.CheckDriver, "tensor_map", _tensor_map)
    monkeypatch.setattr(Program, "groups_per_batch", lambda *_: 1)
    monkeypatch.setattr(checks, "check_bounds", lambda *_: TRUE)  # a copy of nothing may point anywhere
    monkeypatch.setattr(checks, "announce", lambda *_: None)
    executed.clear()
    check = ck.device("check")
    target = replace(ck.target(architecture), language="spirv", interpreted=True, _processors=1)
    return support.with_target(check, target)
