"""Works out placements from a survey, from the fastest to the one that needs least shared memory."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from itertools import count

from caulk._lang.grid import Geometry
from caulk._lang.tiles import arranging
from caulk._lang.tiles.feed import TileFeed
from caulk._lang.tiles.in_place import InPlace
from caulk._lang.tiles.layout_multipliers import LayoutMultiplier
from caulk._lang.tiles.placement import Area, Pipeline, Placement, ProductPlan, Staging
from caulk._lang.tiles.scratch import room_for
from caulk._lang.tiles.survey import Load, Origin, Product, Site, Survey
from caulk._lang.tiles.unit_multipliers import choose_multiplier
from caulk._lang.tiles.windows import CHUNK_BYTES
from caulk._target import Feature, Target

_MOST_STAGES = 4
_MOST_RESIDENT = 4
_RESERVED_BYTES = 1024  # of a processor's shared memory, for each group on it
_SPARE_REGISTERS = 56  # that a kernel is taken to need besides its accumulators
_MOST_PREFETCHED = 64  # registers that may hold the next trip's tiles
_LONGEST_BOX = 256


class _Planner:
    def __init__(self, survey: Survey, target: Target, geometry: Geometry, items: int) -> None:
        self._survey, self._target = survey, target
        self._has_subgroups = not geometry.edge and items % target.limits.subgroup_size == 0
        self._arrangement = arranging.choose_arrangement(survey, target, items, self._has_subgroups)
        self._registers = arranging.registers_held(survey, self._arrangement)

    def placements(self) -> Iterator[Placement]:
        policies: list[Callable[[Load], bool]] = [lambda _: True, self._can_prefetch]
        for is_staged in policies:
            for resident, stages in self._depths():
                placement = self._place(is_staged, stages)
                limit = (self._target.limits.shared_bytes + _RESERVED_BYTES) // resident - _RESERVED_BYTES
                if self._shared_bytes(placement) <= limit:
                    is_told = placement.pipelines and Feature.WARP_MATRIX in self._target.features
                    yield replace(placement, resident_groups=resident if is_told else 0)
        yield self._place(lambda _: False, 1)

    def _depths(self) -> Iterator[tuple[int, int]]:
        """Groups on a processor, and stages for each. More groups hide more waits than more stages."""
        if Feature.ASYNC_COPY in self._target.features:
            registers = self._arrangement.items * (self._registers + _SPARE_REGISTERS)
            most = min(max(arranging.PROCESSOR_REGISTERS // registers, 1), _MOST_RESIDENT)
            yield from (
                (groups, stages) for groups in range(most, 0, -1) for stages in range(_MOST_STAGES, 1, -1)
            )
        yield 1, 1

    def _can_prefetch(self, load: Load) -> bool:
        return load.is_predictable and load.argument not in self._survey.written

    def _place(self, is_staged: Callable[[Load], bool], stages: int) -> Placement:
        survey, arrangement = self._survey, self._arrangement
        most_held = max(arrangement.layout(shape).held for shape in arranging.main_shapes(survey))
        placement = Placement(arrangement, most_held, set(survey.live), survey.written)
        stagings: dict[Site, dict[Staging, None]] = defaultdict(dict)
        for site, product in survey.products.items():
            plan = placement.products[site] = self._plan_product(product, placement, is_staged)
            placement.operands |= {each.load: survey.loads[each.load] for each in product.origins if each}
            for origin, feed, staging in zip(product.origins, plan.feeds, plan.stagings, strict=True):
                if origin and staging:
                    stagings[origin.load][staging] = None
                elif origin and not isinstance(feed, InPlace):
                    placement.live.update(origin.sites)
        by_loop: dict[Site, list[Site]] = defaultdict(list)
        for site in stagings:
            if self._can_prefetch(survey.loads[site]):
                by_loop[survey.loads[site].loops[-1]].append(site)
        for loop, sites in by_loop.items():
            fetched = [(survey.loads[site], each) for site in sites for each in stagings[site]]
            if pipeline := self._pipeline(fetched, stages):
                placement.pipelines[loop] = pipeline
                placement.pipelined.update(sites)
        users: dict[Hashable, list[Load]] = defaultdict(list)
        for site, found in stagings.items():
            placement.areas[site] = {each: self._area(placement, site, each, users) for each in found}
        return placement

    def _plan_product(
        self, product: Product, placement: Placement, is_staged: Callable[[Load], bool]
    ) -> ProductPlan:
        layout = placement.layout(product.shape)
        multiplier = choose_multiplier(product, layout, self._target, self._has_subgroups)
        left = placement.layout((product.shape[0], product.depth))
        takes_registers = multiplier.takes_registers and left.arrangement == layout.arrangement
        has_room = self._registers + left.held // 2 <= arranging.MOST_FOR_WARPS
        operands: list[tuple[TileFeed | InPlace | None, Staging | None]] = []
        for side, origin in enumerate(product.origins):
            load, stays = origin and self._survey.loads[origin.load], side == 0 and takes_registers
            is_kept = load and len(load.loops) < len(product.loops) and not multiplier.reads_asynchronously
            if origin and load and is_staged(load) and not (stays and is_kept and has_room):
                operands.append(self._from_array(multiplier, side, origin, load))
            else:
                operands.append((None if stays else multiplier.feed(side, side == 0), None))
        plan = ProductPlan(multiplier, *zip(*operands, strict=True))
        return self._in_windows(plan) if all(plan.scratch_sizes) else plan

    def _from_array(
        self, multiplier: LayoutMultiplier, side: int, origin: Origin, load: Load
    ) -> tuple[TileFeed | InPlace, Staging | None]:
        lies_by_depth = (load.by_rows != origin.is_transposed) == (side == 0)
        feed = multiplier.feed(side, lies_by_depth)
        is_native = load.dtype.itemsize == 4 or load.dtype.name in self._target.features
        is_steady = not load.is_empty and load.argument not in self._survey.written
        if multiplier.reads_in_place and is_steady and (is_native or load.dtype.itemsize > 4):
            return InPlace(
                feed.by_depth, feed.lanes, feed.dtype
            ), None  # what is emulated is better converted once
        is_readable = feed.dtype is None or is_native
        is_aligned = load.is_aligned and feed.lanes * load.dtype.itemsize <= CHUNK_BYTES
        stored = feed.as_stored(is_aligned and is_readable and feed.by_depth == lies_by_depth)
        return feed, Staging(stored, origin.is_flipped(side, feed.by_depth))

    def _in_windows(self, plan: ProductPlan) -> ProductPlan:
        """With as much of the depth at a time as scratch has room for."""
        multiplier: LayoutMultiplier = plan.multiplier
        while (
            sum(plan.scratch_sizes) > room_for(self._target, multiplier.dtype)
            and multiplier.depth > multiplier.step
        ):
            steps = multiplier.padded_depth // multiplier.step
            multiplier = replace(multiplier, depth=(steps + 1) // 2 * multiplier.step)
            plan = ProductPlan(
                multiplier, (multiplier.feed(0, True), multiplier.feed(1, False)), plan.stagings
            )
        return plan

    def _pipeline(self, fetched: list[tuple[Load, Staging]], stages: int) -> Pipeline | None:
        if stages > 1 and all(_suits_engine(*each) for each in fetched):
            return Pipeline("engine", stages)
        if stages > 1 and any(each.feed.can_bypass_registers for _, each in fetched):
            return Pipeline("async", stages)
        words = sum(each.size for _, each in fetched) // 4 // self._arrangement.items
        has_room = self._target._policy.has_many_registers and words <= _MOST_PREFETCHED
        return Pipeline("registers", 1) if has_room else None

    def _area(
        self, placement: Placement, site: Site, staging: Staging, users: dict[Hashable, list[Load]]
    ) -> Area:
        """Loops that follow each other use the same memory."""
        load, feed = self._survey.loads[site], staging.feed
        if site not in placement.pipelined:
            return Area(1, feed.tile_chunks, feed.chunk, (site, staging))
        stages = placement.pipelines[load.loops[-1]].stages
        for area in (Area(stages, feed.tile_chunks, feed.chunk, number) for number in count()):
            if not any(each.loops[-1] in load.loops or load.loops[-1] in each.loops for each in users[area]):
                break
        users[area].append(load)
        return area

    def _shared_bytes(self, placement: Placement) -> int:
        """At least: moving and reducing tiles takes some too."""
        areas = {
            area: area.stages * staging.size
            for found in placement.areas.values()
            for staging, area in found.items()
        }
        plans = placement.products.values()
        scratch = max((sum(each.scratch_sizes) * each.multiplier.dtype.itemsize for each in plans), default=0)
        return int(self._survey.shared_bytes + sum(areas.values()) + scratch + 64 * len(placement.pipelines))


def _suits_engine(load: Load, staging: Staging) -> bool:
    feed = staging.feed
    is_box = feed.swizzled and not feed.is_padded and feed.rows <= _LONGEST_BOX
    return load.suits_engine and feed.aligned and is_box


def placements(survey: Survey, target: Target, geometry: Geometry, items: int) -> Iterator[Placement]:
    return _Planner(survey, target, geometry, items).placements()
