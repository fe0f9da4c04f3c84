"""A traced run of a model, as plans that each end where the host needs a computed value.

A run keeps a list of arrays: n, the number of the call, the feeds, and then each plan's results in turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from caulk._graph.builder import Tensor
from caulk._runtime.array.array import Array
from caulk._runtime.plans.plan import Plan
from caulk.onnx._values import Value

LENGTH, DRAW, FIRST_FEED = range(3)


class Checkpoint(NamedTuple):
    """All that tracing needs to go on from a node of the main graph, whose inputs are in memory by then."""

    step: int
    scope: dict[Any, Value]
    stand_ins: Sequence[Array]
    caches: set[Tensor]  # those not yet appended to
    entropy: float
    streams: int


@dataclass(eq=False)
class Segment:
    plan: Plan
    inputs: list[int]  # places in the run's arrays
    least: int  # it holds for these values of n
    most: int
    witness: int | None = None  # the array that the host reads afterwards
    expected: bytes = b""  # what the next segment of its chain was traced for
    checkpoint: Checkpoint | None = None


@dataclass(eq=False)
class Chain:
    """Segments that were traced one after another. `outputs` has places in the run's arrays for leaves."""

    segments: list[Segment] = field(default_factory=list)
    outputs: list[Value] | None = None  # None if it was too long to keep
