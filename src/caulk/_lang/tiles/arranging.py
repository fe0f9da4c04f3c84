"""Chooses how a group's items share its tiles, and how many there are if the launch leaves that open."""

from collections import Counter
from collections.abc import Iterator
from math import prod
from typing import Any

from caulk._lang.builtins.subgroups import usable_subgroup_size
from caulk._lang.tiles.layouts import Arrangement
from caulk._lang.tiles.placement import MOST_HELD, plain_arrangements
from caulk._lang.tiles.survey import Site, Survey
from caulk._lang.tiles.unit_multipliers import block_for, choose_multiplier
from caulk._target import Target

PROCESSOR_REGISTERS, ITEM_REGISTERS = 65536, 255  # where warps have matrix units
_OTHER_REGISTERS = 48  # for addresses and for operands on their way
MOST_FOR_WARPS = 160  # they also hold their operands' fragments, which warpgroups do not
_MOST_WITHOUT_PRODUCTS = 16
_GROUP_SIZES = (16, 32, 64, 128, 256, 384, 512)


def main_shapes(survey: Survey) -> list[tuple[int, int]]:
    """Those that the arrangement is made for."""
    return [each.shape for each in survey.products.values()] or [max(sorted(survey.shapes), key=prod)]


def registers_held(survey: Survey, arrangement: Arrangement) -> int:
    """By each item: the accumulators of the busiest loop, or else the largest tile."""
    by_loop = Counter[tuple[Site, ...]]()
    for product in survey.products.values():
        if not product.continues:
            by_loop[product.loops] += (
                arrangement.layout(product.shape).held * product.accumulator.itemsize // 4
            )
    return max(by_loop.values(), default=arrangement.layout(main_shapes(survey)[0]).held)


def _candidates(survey: Survey, target: Target, items: int, has_subgroups: bool) -> Iterator[Arrangement]:
    block = next(filter(None, (block_for(each, target) for each in survey.products.values())), None)
    if block and has_subgroups:
        grids = plain_arrangements(items // prod(block.lanes))
        yield from (Arrangement.of_blocks(block, each.lanes) for each in grids)
    else:
        yield from plain_arrangements(items, 8 if target._has_simd else 4)


def _rank(survey: Survey, target: Target, arrangement: Arrangement) -> tuple[Any, ...]:
    """The lower the better; earlier items count for more."""
    policy, items, products = target._policy, arrangement.items, survey.products.values()
    layouts, held = (
        [arrangement.layout(shape) for shape in main_shapes(survey)],
        registers_held(survey, arrangement),
    )
    work, size = sum(each.held for each in layouts) * items, (-min(items, policy.tile_items), items)
    wants_whole_rows = survey.reduces_rows or any(each.origins[0] is None for each in products)
    traffic = sum(
        product.depth
        * sum(len(axis.steps) * (axis.lanes if arrangement.block else 1) for axis in layout.axes)
        for product, layout in zip(products, layouts, strict=False)
    )
    if arrangement.block:
        multipliers = (
            choose_multiplier(*pair, target, False) for pair in zip(products, layouts, strict=True)
        )
        room, splits_rows = (
            min(PROCESSOR_REGISTERS // items, ITEM_REGISTERS) - _OTHER_REGISTERS,
            arrangement.teams[1] > 1,
        )
        if all(
            each.reads_asynchronously for each in multipliers
        ):  # warpgroups come first, and more are better
            return max(held - room, 0), work, -items
        return max(held - min(room, MOST_FOR_WARPS), 0), work, wants_whole_rows and splits_rows, size, traffic
    room = policy.tile_elements if products else min(policy.tile_elements, _MOST_WITHOUT_PRODUCTS)
    together = usable_subgroup_size(target) if policy.in_lockstep else 1
    splits_rows = wants_whole_rows and arrangement.lanes[1] > together
    # Where items cannot shuffle and barriers are dear, a row is better kept by one item at almost any cost.
    is_slow = bool(products) and not policy.has_fast_shared_memory and splits_rows and together == 1
    return is_slow or held > MOST_HELD, max(held - room, 0), work, size, splits_rows, traffic


def choose_arrangement(survey: Survey, target: Target, items: int, has_subgroups: bool) -> Arrangement:
    return min(
        _candidates(survey, target, items, has_subgroups), key=lambda each: _rank(survey, target, each)
    )


def choose_items(survey: Survey, target: Target) -> int:
    limits = target.limits
    sizes = [each for each in _GROUP_SIZES if each <= limits.group_items and each % limits.subgroup_size == 0]
    best = [choose_arrangement(survey, target, items, True) for items in sizes or [limits.subgroup_size]]
    return min(best, key=lambda each: _rank(survey, target, each)).items
