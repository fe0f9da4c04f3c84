"""Recorded runs of a model, and a bounded cache of them.

A plan is one recording, unless a shape or a branch depends on a computed value. Then it is cut there into
segments, and each later one is replayed only if that value is what it was when the plan was made.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from caulk._runtime.array import Array
from caulk._runtime.queue import Recording
from caulk.onnx._values import Value

_MOST_PLANS = 64
_MOST_SEGMENTS = 256  # a longer run, such as a long loop, is traced each time rather than kept in memory
_MOST_BYTES = 256 << 20  # in the plans other than the latest


class Segment(NamedTuple):
    recording: Recording
    witness: Array | None = None
    expected: bytes = b""


@dataclass
class Plan:
    inputs: list[Array]
    outputs: list[Value] = field(default_factory=list)
    segments: list[Segment] | None = field(default_factory=list)
    draw: Array | None = None  # the number of the call, if anything is random

    def add(self, segment: Segment) -> None:
        if self.segments is not None:
            self.segments.append(segment)
            self.segments = self.segments if len(self.segments) <= _MOST_SEGMENTS else None

    def replay(self) -> bool:
        """Whether it ran to the end."""
        for recording, witness, expected in self.segments or ():
            recording.replay()
            if witness is not None and witness.numpy().tobytes() != expected:
                return False
        return bool(self.segments)

    def own_bytes(self, shared: Iterable[Array]) -> int:
        held = {each for segment in self.segments or () for each in segment.recording._kept}
        held.update(each._allocation for each in self.inputs)
        return sum(each.size for each in held.difference(array._allocation for array in shared))


class Plans:
    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, tuple[Plan, int]] = OrderedDict()

    def find(self, key: Hashable) -> Plan | None:
        if key not in self._kept:
            return None
        self._kept.move_to_end(key)
        return self._kept[key][0]

    def keep(self, key: Hashable, plan: Plan, size: int) -> None:
        while len(self._kept) >= _MOST_PLANS or sum(held for _, held in self._kept.values()) > _MOST_BYTES:
            self._kept.popitem(last=False)
        self._kept[key] = plan, size

    def discard(self, key: Hashable) -> None:
        self._kept.pop(key, None)

    def clear(self) -> None:
        self._kept.clear()
