"""Loops that fetch the tiles of later trips while they multiply.

A load's place in a later trip is found by copying the instructions that made it, with another count. The
first stages are filled before the loop, and the end of each trip refills the one that it has used.
"""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from numpy import uint32, uint64

from caulk._ir.builder import local_variable, word
from caulk._ir.nodes import Instruction, Node, Value, walk
from caulk._ir.opcodes import opcode
from caulk._ir.types import U32, vector_of
from caulk._lang import dtypes, syntax
from caulk._lang.builtins.copy_engines import Box, instruct, tensor_copy
from caulk._lang.builtins.matrix_units import is_last_to_arrive, warp_elect
from caulk._lang.builtins.memory import shared, shared_barrier
from caulk._lang.builtins.position import item_in_group
from caulk._lang.builtins.python import unrolled
from caulk._lang.context import Builtin, Context
from caulk._lang.dtypes import BOOL, UINT32
from caulk._lang.library.arithmetic import split
from caulk._lang.ranges import Counter
from caulk._lang.source import func
from caulk._lang.tiles import staging
from caulk._lang.tiles.feed import TileFeed
from caulk._lang.tiles.placement import Area, Pipeline, Placement
from caulk._lang.tiles.survey import Load, site_of
from caulk._lang.tiles.warp_blocks import WARP
from caulk._lang.tiles.windows import Window
from caulk._lang.values import ArrayRef, Buffer, Number, Typed, WeakInt, rebuild_tuple


class _Stream(NamedTuple):
    """One staging's way through the loop."""

    feed: TileFeed
    memory: Buffer
    window: Window


def _mapped(value: Any, change: Callable[[Value], Value]) -> Any:
    """With each IR value in it changed."""
    if isinstance(value, tuple):
        return rebuild_tuple(value, [_mapped(each, change) for each in value])
    if isinstance(value, ArrayRef):
        parts = {name: _mapped(getattr(value, name), change) for name in ("shape", "offset", "indexes")}
        return replace(value, **parts)
    if isinstance(value, WeakInt):
        return replace(value, low=change(value.low), wide=value.wide and change(value.wide))
    return replace(value, value=change(value.value)) if isinstance(value, Typed) else value


def _values_in(window: Window) -> list[Value]:
    found: dict[Value, Value] = {}
    _mapped(window, lambda value: found.setdefault(value, value))
    return list(found)


class Loop:
    """What tiles know of a loop. One that has no `counter`, or may be left early, fetches nothing ahead."""

    def __init__(self, context: Context, node: ast.stmt, counter: Counter | None) -> None:
        self.site, self._context, self._node, self._counter = site_of(context), context, node, counter
        tiles = context.kernel.tiles if context.has_host else None
        self._pipeline: Pipeline | None = (
            tiles.pipelines.get(self.site) if isinstance(tiles, Placement) else None
        )
        self._loads: list[tuple[Load, Window]] = []
        self._streams: list[_Stream] = []
        if self._pipeline:
            self._owes_wait = staging.withdraw_wait(context)
            self._start = len(context.builder.block)
            self._state: _State = context.kernel.loop_states[self.site]

    def begin_trip(self) -> None:
        self._loads, self._streams, self._nesting = [], [], self._context.builder.nesting
        if self._pipeline:
            self._sequence = self._read_sequence()
            self._stage = self._context.call(_enter_stage, self._pipeline, self._state, self._sequence)

    def note(self, load: Load, window: Window) -> None:
        """For the survey. A load under a condition may have no valid place in other trips."""
        if (
            self._counter
            and self._context.builder.nesting == self._nesting
            and not syntax.jumps_out(self._node)
        ):
            self._loads.append((load, window))

    def take(self, feed: TileFeed, area: Area, window: Window) -> Any:
        """This trip's tile, which is already there."""
        self._streams.append(_Stream(feed, staging.memory_of(self._context, area), window))
        return self._context.call(_tile_of, self._streams[-1].memory, self._stage)

    def end_trip(self) -> None:
        if not self._loads and not self._pipeline:
            return
        self._body: set[Node] = set(walk(self._context.builder.block))
        for load, window in self._loads:
            load.is_predictable = all(map(self._predicts(), _values_in(window)))
        if self._pipeline:
            places = (value for each in self._streams for value in _values_in(each.window))
            assert all(map(self._predicts(), places)), "the survey saw another loop"
            self._refill(self._pipeline)
            self._context.builder.store(
                self._state.sequence, self._context.builder.add(self._sequence.value, word(1))
            )

    def finish(self) -> None:
        if self._pipeline:
            builder = self._context.builder
            with builder.inside([], detached=True) as before:
                self._fill(self._pipeline)
            builder.block[self._start : self._start] = before
            self._context.kernel.unsettled = None

    def _read_sequence(self) -> Typed:
        return Typed(self._context.builder.load(self._state.sequence), UINT32)

    def _predicts(self) -> Callable[[Any], bool]:
        @cache
        def is_known(value: Any) -> bool:
            assert self._counter
            if value is self._counter.count or not isinstance(value, Instruction) or value not in self._body:
                return True
            return opcode(value.op).pure and value.op != "StandIn" and all(map(is_known, value.operands))

        return is_known

    def _later(self, trips: int, *, from_start: bool = False) -> tuple[Any, Typed]:
        """The streams so many trips on, and whether there is such a trip."""
        assert self._counter
        builder, (count, exists) = self._context.builder, self._counter.later(trips, from_start=from_start)

        @cache
        def copy(value: Any) -> Any:
            assert self._counter
            if value is self._counter.count:
                return count
            if not isinstance(value, Instruction) or value not in self._body:
                return value
            return builder.emit(
                value.op, value.type, *map(copy, value.operands), decorations=value.decorations
            )

        streams = tuple(each._replace(window=_mapped(each.window, copy)) for each in self._streams)
        return streams, Typed(exists, BOOL)

    def _fill(self, pipeline: Pipeline) -> None:
        context, sequence = self._context, self._read_sequence()
        shared_barrier.expand(context)
        firsts = tuple(self._later(trips, from_start=True) for trips in range(pipeline.stages))
        if pipeline.copies == "registers":
            streams, runs = firsts[0]
            with context.builder.when(runs.value):
                context.call(_deposit, streams, context.call(_fetch, streams))
                self._hold(self._later(1, from_start=True)[0])
        else:
            context.call(_start_stages, pipeline, self._state, sequence, firsts)
        if pipeline.copies == "registers" or (pipeline.copies == "engine" and self._owes_wait):
            staging.wait_for_copies(context)

    def _refill(self, pipeline: Pipeline) -> None:
        context = self._context
        if pipeline.copies != "registers":
            refill = _refill_by_engine if pipeline.copies == "engine" else _refill_asynchronously
            context.call(refill, pipeline, self._state, self._stage, *self._later(pipeline.stages))
            return
        self._held = [
            [local_variable(_chunk_type(each.feed)) for _ in range(each.feed.chunks_for_item)]
            for each in self._streams
        ]
        held = tuple(
            tuple(
                Typed(context.builder.load(each), dtypes.as_dtype(stream.feed.chunk[0])) for each in variables
            )
            for stream, variables in zip(self._streams, self._held, strict=True)
        )
        shared_barrier.expand(context)
        context.call(_deposit, tuple(self._streams), held)
        context.call(staging.publish)
        self._hold(self._later(2)[0])

    def _hold(self, streams: Any) -> None:
        for variables, chunks in zip(self._held, self._context.call(_fetch, streams), strict=True):
            for variable, chunk in zip(variables, chunks, strict=True):
                self._context.builder.store(variable, chunk.value)


def _chunk_type(feed: TileFeed) -> Any:
    return vector_of(dtypes.IR_TYPES[dtypes.as_dtype(feed.chunk[0])], feed.chunk[1])


@contextmanager
def running(context: Context, node: ast.stmt, counter: Counter | None = None) -> Iterator[Loop]:
    context.loops.append(loop := Loop(context, node, counter))
    try:
        yield loop
    finally:
        context.loops.pop()
    loop.finish()


class _State(NamedTuple):
    """What outlasts a loop, which another may run again."""

    sequence: Any  # a variable: the trips so far
    filled: Buffer  # for the engine, an mbarrier for each stage
    releases: Buffer  # and how many warps have finished with it


def prepare(context: Context, placement: Placement) -> None:
    """At the start of a kernel."""
    for site, pipeline in placement.pipelines.items():
        sequence = local_variable(U32, "sequence")
        context.builder.store(sequence, word(0))
        signals = context.call(_new_signals, pipeline.stages) if pipeline.copies == "engine" else (None, None)
        context.kernel.loop_states[site] = _State(sequence, *signals)
    if placement.resident_groups:
        context.builder.effect("WarpResidency", placement.resident_groups)


@func
def _new_signals(stages: int) -> Any:
    filled, releases = shared(stages, uint64), shared(stages, uint32)
    if item_in_group() < stages:
        instruct("TensorBarrierInit", (filled, item_in_group()), 1)
        releases[item_in_group()] = 0
    return filled, releases


@func
def _enter_stage(pipeline: Pipeline, state: _State, sequence: Number) -> Number:
    lap, stage = split(sequence, pipeline.stages)
    if pipeline.copies == "engine":
        instruct("TensorBarrierWait", (state.filled, stage), lap % 2)
    return stage if pipeline.stages > 1 else 0


@func
def _tile_of(memory: Buffer, stage: Number) -> Buffer:
    return memory[stage]


@func
def _fetch(streams: Any) -> Any:
    return tuple(each.feed.fetch(*each.window, 0) for each in streams)


@func
def _deposit(streams: Any, held: Any) -> None:
    for stream, chunks in zip(streams, held, strict=True):
        stream.feed.deposit(stream.memory[0], chunks)


@Builtin
def _box(context: Context, stream: _Stream, row: Any, column: Any) -> Any:
    """The argument, the box and the index for a panel of a tile."""
    matrix = stream.window.matrix
    whole = context.kernel.arrays[matrix.argument]
    is_transposed = matrix.shape != whole.shape[-2:]
    return (
        whole,
        Box(stream.feed.rows, is_transposed),
        (*matrix.indexes, *((row, column)[:: -1 if is_transposed else 1])),
    )


@func
def _start_engine(state: _State, stage: Number, streams: Any) -> None:
    instruct(
        "TensorBarrierExpect", (state.filled, stage), sum(each.feed.tile_chunks * 16 for each in streams)
    )
    for stream in streams:
        feed, (row, column) = stream.feed, stream.window.corner
        for chunk in unrolled(0, feed.chunks_across, 8):
            source = _box(stream, row, column + chunk * feed.lanes)
            tensor_copy(
                "TensorLoad", *source, (stream.memory[stage], chunk * feed.rows), (state.filled, stage)
            )


@func
def _start_copies(stage: Number, streams: Any, exists: Number) -> None:
    if exists:
        for stream in streams:
            stream.feed.start_copy(stream.memory[stage], *stream.window, 0)
    instruct("AsyncCommit")


@func
def _start_stages(pipeline: Pipeline, state: _State, sequence: Number, trips: Any) -> None:
    for number, (streams, exists) in enumerate(trips):
        stage = split(sequence + number, pipeline.stages)[1]
        if pipeline.copies == "async":
            _start_copies(stage, streams, exists)
        elif exists & (item_in_group() < WARP) and warp_elect():
            _start_engine(state, stage, streams)
    if pipeline.copies == "async":
        instruct("AsyncWait", literals=(pipeline.stages - 1,))
        staging.publish()


@func
def _refill_asynchronously(
    pipeline: Pipeline, state: _State, stage: Number, streams: Any, exists: Number
) -> None:
    instruct("AsyncWait", literals=(pipeline.stages - 2,))
    staging.publish()
    _start_copies(stage, streams, exists)


@func
def _refill_by_engine(pipeline: Pipeline, state: _State, stage: Number, streams: Any, exists: Number) -> None:
    """The last warp to finish with a stage refills it, so that none waits for another."""
    if exists and warp_elect() and is_last_to_arrive(state.releases, stage, streams[0].feed.items // WARP):
        _start_engine(state, stage, streams)
