"""Compiled launches whose buffers, offsets and numbers are slots. Running a plan fills those, and no more.

A short plan is launched step by step. A longer one is recorded whole once it meets the same buffers twice;
until then only its stretches that touch none of the caller's buffers are.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from heapq import heappop
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from caulk._runtime.array.array import ALIGNMENT, Array
from caulk._runtime.array.device import Device
from caulk._runtime.array.exporting import shared
from caulk._runtime.drivers.interface import Command, Copy, Dispatch, Memory, Overlapping
from caulk._runtime.plans.slots import assign_blocks
from caulk._runtime.submission.pool import Allocation, reclaim
from caulk._runtime.submission.queue import Slot
from caulk._runtime.submission.recording import Capture, Deferral, Recorded
from caulk._runtime.submission.steps import Step, faults_of, resolved
from caulk._system.lru import LruCache

_FEWEST_RECORDED = 4  # steps
_FEWEST_ALWAYS_RECORDED = 12  # whose launches one by one would keep a GPU waiting
_FEWEST_RECLAIMED = 8  # results. Fewer soon get the same blocks by themselves.
_MOST_BINDINGS = 8  # that a plan keeps a recording for
_MOST_PACKINGS = 16  # that a step remembers


class _Input(NamedTuple):
    """An input that may lie further into its buffer than its stand-in did."""

    place: int
    offset: int
    itemsize: int


class _Step:
    """`places` are positions in a binding's list of allocations."""

    def __init__(
        self,
        step: Step,
        device: Device,
        places: Mapping[Allocation, int],
        movable: Sequence[_Input],
        numbers: Mapping[int, int],
    ) -> None:
        self.step, self._device = step, device
        self.places = [places[each] for each in step.command.buffers]
        self._movable = {each.place: (at, each.itemsize) for at, each in enumerate(movable)}
        values = step.scalars.values if step.scalars else ()
        self._numbers = [(at, numbers[id(each)]) for at, each in enumerate(values) if id(each) in numbers]
        self._arrays = [
            (at, places[each._allocation])
            for at, each in enumerate(values)
            if isinstance(each, Array) and each._allocation in places
        ]
        self._has_addresses = step.scalars is not None and step.scalars.pack.has_addresses
        self._can_move = not self._movable.keys().isdisjoint(self.places)
        self.has_numbers = bool(self._numbers)
        self._is_fixed = not (self._numbers or self._has_addresses or self._can_move)
        self._packings: dict[Hashable, bytes] = {}
        self.start: Callable[..., None] = self._start_first

    def bound(self, allocations: Sequence[Allocation], shifts: Sequence[int], numbers: Sequence[Any]) -> Step:
        command, faults, scalars = self.step
        command = command.on([allocations[place] for place in self.places])
        if isinstance(command, Copy):
            to, source = (self._shift(place, shifts, in_bytes=True) for place in self.places)
            command = command._replace(
                destination_offset=command.destination_offset + to,
                source_offset=command.source_offset + source,
            )
        elif isinstance(command, Dispatch) and scalars is not None:
            if self._is_fixed and not isinstance(self._device._queue.recording, Capture):
                return Step(command, faults)
            scalars = scalars._replace(values=self._values(allocations, shifts, numbers))
            packed = self._packed(scalars.values)
            if scalars.in_buffer:
                buffers = [*command.buffers[:-1], self._device._queue.constant(packed)]
                return Step(command.on(buffers), faults, scalars)
            command = command._replace(scalars=packed)
        return Step(command, faults, scalars)

    def _shift(self, place: int, shifts: Sequence[int], *, in_bytes: bool = False) -> int:
        if place not in self._movable:
            return 0
        at, itemsize = self._movable[place]
        return shifts[at] * (itemsize if in_bytes else 1)

    def _values(
        self, allocations: Sequence[Allocation], shifts: Sequence[int], numbers: Sequence[Any]
    ) -> Any:
        assert self.step.scalars is not None
        values = self.step.scalars.values.copy()
        for at, position in self._numbers:
            values[at] = numbers[position]
        for at, place in self._arrays:
            values[at] = values[at]._moved(allocations[place], self._shift(place, shifts))
        return values

    def _packed(self, values: list[Any]) -> bytes:
        assert self.step.scalars is not None
        packed = self.step.scalars.pack(values, self.step.scalars.grid)
        assert packed is not None, "arrays and numbers of one kind meet the same guards"
        return packed

    def _start_first(self, *binding: Any) -> None:
        self.start = self._starter()
        self.start(*binding)

    def _starter(self) -> Callable[..., None]:
        (command, _, scalars), driver = self.step, self._device._queue.driver
        if not isinstance(command, Dispatch) or not self.places or (scalars and scalars.in_buffer):
            return lambda _, *binding: self._device._queue.submit(self.bound(*binding))
        fill, start, retry = driver.prepare(command.program, command.groups, command.group_items)
        packed, packings, has_addresses = command.scalars, self._packings, self._has_addresses
        pick: Callable[[list[Memory]], Any] = itemgetter(*self.places)
        if len(self.places) == 1:
            pick = lambda memories: (memories[self.places[0]],)  # noqa: E731

        def start_fixed(memories: list[Memory], allocations: Any, shifts: Any, numbers: Any) -> None:
            fill(*pick(memories), packed)
            if start():
                retry()

        def start_varying(memories: list[Memory], allocations: Any, shifts: Any, numbers: Any) -> None:
            buffers = pick(memories)
            key = shifts, buffers if has_addresses else None, *numbers
            fresh = packings.get(key)
            if fresh is None or 0 in numbers:  # -0.0 equals 0.0
                if len(packings) == _MOST_PACKINGS:
                    packings.clear()
                fresh = packings[key] = self._packed(self._values(allocations, shifts, numbers))
            fill(*buffers, fresh)
            if start():
                retry()

        return start_fixed if self._is_fixed else start_varying


class Plan:
    """Made from a capture, the stand-ins for its inputs, and the arrays that it left its results in.

    `numbers` has, by `id`, the scalar arguments of its launches that stand for the numbers of a binding.
    A plan that is not `lasting` holds no memory between runs, and is not recorded, unless it is long.
    """

    def __init__(
        self,
        device: Device,
        steps: Sequence[Step],
        inputs: Sequence[Array],
        results: Sequence[Array],
        numbers: Mapping[int, int],
        *,
        lasting: bool,
    ) -> None:
        self.device, self._queue = device, device._queue
        places = {each._allocation: at for at, each in reversed(list(enumerate(inputs)))}
        fresh = [each._allocation for each in results]
        places |= {each: at for at, each in enumerate(fresh, len(inputs))}
        self._results = [(each, places[each._allocation]) for each in results]
        self._bound = len(inputs) + len(fresh)
        sizes, blocks = assign_blocks(steps, places)
        places |= {slot: self._bound + block for slot, block in blocks.items()}
        used = dict.fromkeys(each for step in steps for each in step.command.buffers)
        self._constants = [each for each in used if each not in places]
        places |= {each: at for at, each in enumerate(self._constants, self._bound + len(sizes))}
        for each in places:
            if isinstance(each, Slot) and not each.is_constant:
                each.backing = None
        self._is_replayed = len(steps) >= (_FEWEST_RECORDED if lasting else _FEWEST_ALWAYS_RECORDED)
        self._scratch_sizes = sizes if self._is_replayed else []
        self._scratch: list[Allocation] | None = None
        wanted = [*(each.size for each in fresh), *([] if self._is_replayed else sizes)]
        self._bins = [self._queue.bin_for(size) for size in wanted]
        self._heaps = list({size: free for free, size in self._bins}.values())
        self._serials: list[int] = []  # of its last results' blocks, which a recording may be for
        self._movable = [
            _Input(at, each._offset, each.dtype.itemsize)
            for at, each in enumerate(inputs)
            if places[each._allocation] == at and each._layout.extent()[0] >= ALIGNMENT
        ]
        self._steps = [_Step(step, device, places, self._movable, numbers) for step in steps]
        self._faults = faults_of(steps)
        # A list is empty if its binding was met once.
        self._recordings: LruCache[list[Recorded]] = LruCache(_MOST_BINDINGS)
        self._stretches: list[Recorded | list[_Step]] | None = None
        self._generation = self._queue.generation
        self._has_started = False

    @property
    def launches(self) -> int:
        return len(self._steps)

    def run(self, inputs: Sequence[Array], numbers: Sequence[Any] = ()) -> list[Array]:
        """Starts the work, and gives new arrays for its results."""
        queue, allocations, memories = self._queue, [], []
        shifts = (
            tuple([inputs[at]._offset - offset for at, offset, _ in self._movable]) if self._movable else ()
        )
        for each in inputs:
            allocations.append(each._allocation)
        with queue.lock:
            if queue.backlog and queue.local.recording is None:
                queue.catch_up()
            if self._is_replayed or queue.local.recording is not None:
                self._run_general(allocations, shifts, numbers)
            else:
                for free, size in self._bins:
                    allocations.append(Allocation(heappop(free)) if free else queue.allocate(size))
                allocations += self._constants
                for allocation in allocations:
                    memories.append(allocation.memory)
                if self._faults:
                    queue.faults.expect(self._faults)
                for step in self._steps:
                    step.start(memories, allocations, shifts, numbers)
        results = []
        for template, place in self._results:
            results.append(template._on(allocations[place]))
        return results

    def run_soon(self, inputs: Sequence[Array], numbers: Sequence[Any] = ()) -> list[Array]:
        """Like `run`, but it waits for no compiler, whose failure is then raised by some later call.

        Another library that shares memory with this one relies on the work being in the device's stream.
        """
        queue = self._queue
        if (self._has_started and not queue.backlog) or queue.recording is not None:
            return self.run(inputs, numbers)
        with queue.lock:
            self._has_started = True
            if shared or not queue.driver.is_compiling:
                return self.run(inputs, numbers)
            with Deferral(queue):
                return self.run(inputs, numbers)

    def return_scratch(self) -> None:
        self._forget_recordings()
        self._scratch = None

    def _forget_recordings(self) -> None:
        self._recordings.clear()
        self._stretches = None

    def _run_general(self, allocations: list[Allocation], shifts: Any, numbers: Sequence[Any]) -> None:
        queue, recording = self._queue, self._queue.recording
        if self._serials and recording is None:
            earlier = zip(reclaim(self._heaps, self._serials), self._bins, strict=True)
            fresh = [each or queue.allocate(size) for each, (_, size) in earlier]
        else:
            fresh = [queue.allocate(size) for _, size in self._bins]
        if len(fresh) > _FEWEST_RECLAIMED and recording is None:
            self._serials = [each.serial for each in fresh]
        allocations += fresh
        if isinstance(recording, Capture):  # whose steps may be made to overlap with others
            allocations += map(queue.allocate, self._scratch_sizes)
        elif self._scratch_sizes:
            if self._scratch is None:
                self._forget_recordings()  # any that were made as the last blocks were being recalled
                self._scratch = queue.scratch.lend(self, self._scratch_sizes)
            allocations += self._scratch
        if recording is not None:
            allocations += self._constants
            recording._steps += [step.bound(allocations, shifts, numbers) for step in self._steps]
            return
        if self._generation != queue.generation:  # a freed buffer's handle may now be another's
            self._forget_recordings()
            self._generation = queue.generation
        if self._faults:
            queue.faults.expect(self._faults)
        key = (
            shifts,
            repr(numbers) if numbers else None,
            *[each.memory for each in allocations[: self._bound]],
        )
        found, is_first = self._recordings.find(key), not self._recordings
        if found:
            queue.driver.replay(found[0].replay)
            return
        allocations += self._constants
        if found is not None:
            found.append(self._record(self._steps, allocations, shifts, numbers))
            queue.driver.replay(found[0].replay)
            return
        self._recordings.keep(key, [])
        if self._stretches is None and not is_first:
            self._stretches = self._record_stretches(allocations, shifts, numbers)
        memories = [each.memory for each in allocations]
        for stretch in self._stretches or [self._steps]:
            if isinstance(stretch, Recorded):
                queue.driver.replay(stretch.replay)
            else:
                for step in stretch:
                    step.start(memories, allocations, shifts, numbers)

    def _record_stretches(self, *binding: Any) -> list[Recorded | list[_Step]]:
        def is_inward(step: _Step) -> bool:
            return not step.has_numbers and min(step.places, default=self._bound) >= self._bound

        stretches = [(inward, list(steps)) for inward, steps in groupby(self._steps, is_inward)]
        return [
            self._record(steps, *binding) if inward and len(steps) >= _FEWEST_RECORDED else steps
            for inward, steps in stretches
        ]

    def _record(self, steps: list[_Step], *binding: Any) -> Recorded:
        bound = [step.bound(*binding) for step in steps]
        commands: list[Command] = [resolved(step.command) for step in bound]
        if isinstance(commands[0], Overlapping):
            commands[0] = Dispatch(*commands[0])
        in_buffers = [step.command.buffers[-1] for step in bound if step.scalars and step.scalars.in_buffer]
        return Recorded(self._queue, commands, in_buffers)
