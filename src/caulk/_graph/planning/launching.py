"""Launches the kernel that suits a cluster and the target."""

from collections.abc import Mapping
from typing import Any

from caulk._graph.nodes.elementwise import identity
from caulk._graph.nodes.tensor import (
    ColumnReduce,
    Convolution,
    Map,
    Reduce,
    Stencil,
    Tensor,
    from_array,
)
from caulk._graph.planning.assembly import ArrayOf, Assembly
from caulk._graph.planning.fusion import Cluster
from caulk._graph.planning.splitting import SplitOperand, SplitRole, launch_split
from caulk._integers import ceil_div, power_of_two_above, power_of_two_below, round_up
from caulk._kernels.convolution.planner import convolve
from caulk._kernels.convolution.stencil import apply_stencil
from caulk._kernels.fused import LANES
from caulk._kernels.fused_loops import Block, Team, map_cells, map_rows, reduce_columns
from caulk._kernels.matmul.packed import PackedMatrix
from caulk._kernels.matmul.planner import multiply
from caulk._kernels.matmul.reshaping import copy_matrices
from caulk._kernels.split.lines import RUNS_IN_BLOCK, split_operand, teams_across
from caulk._kernels.split.producers import ByColumns, ByRows
from caulk._lang.builtins.subgroups import usable_subgroup_size
from caulk._runtime.array.array import Array
from caulk._runtime.layout import MOST_ELEMENTS, Sizes
from caulk._target import Target

_SHORTEST_SHARED_ROW = 24  # a shorter row is not worth a group
_SHORTEST_TURNED = 24  # a narrower matrix would leave a group's square mostly empty
_PLENTY_OF_ROWS = 8192
_MOST_HELD = 4
_CROWDS_THE_CACHE = (
    16384  # columns. Larger groups have fewer rows under way, which stay there between passes.
)
_SPAN = 64  # of the totals that a CPU keeps for a row
_WORTH_A_LOOP = 16  # rows and columns, for a CPU's item to take a whole row
_WORTH_A_SECOND_LAUNCH = 1 << 20  # elements
_ENOUGH_GROUPS = 1024  # to fill a large GPU
_REDUCED_WITHOUT_HELP = 6  # an item waits for memory at each row, so more take longer than a second launch
_MOST_REDUCED_BY_ONE_ITEM = 256  # which keeps the sums accurate


def launch_cluster(
    cluster: Cluster, stored: Mapping[Tensor, Array], array_of: ArrayOf, role: SplitRole | None = None
) -> None:
    """`stored` has an array, perhaps strided, for each result. `array_of` gives what the cluster reads."""
    if cluster.product is not None or isinstance(cluster.root, ColumnReduce):
        others = {node: array for node, array in stored.items() if node is not cluster.root}
        if cluster.product is None:
            _launch_columns(cluster, stored[cluster.root], others, array_of)
        else:
            _launch_product(cluster, stored[cluster.root], others, array_of, role)
    elif isinstance(role, SplitOperand) and _launch_and_split(cluster, stored, array_of, role):
        pass
    elif any(isinstance(node, Reduce) for node in cluster.nodes):
        _launch_rows(cluster, stored, array_of)
    elif not _launch_transposition(cluster, stored[cluster.root], array_of):
        _launch_cells(cluster, stored, array_of)


def _lanes(columns: int, target: Target) -> int:
    return LANES if target._policy.in_lockstep and columns % LANES == 0 else 1


def _launch_transposition(cluster: Cluster, out: Array, array_of: ArrayOf) -> bool:
    """Says whether it only copies matrices that lie by columns, which then go through shared memory."""
    root = cluster.root
    if len(cluster.nodes) > 1 or not isinstance(root, Map) or root.function is not identity:
        return False
    view, runs, target = root.inputs[0], root.inputs[0].layout.runs(), out.device.target
    is_turned = len(runs) in (2, 3) and runs[-2][1] == 1 and min(runs[-2][0], runs[-1][0]) >= _SHORTEST_TURNED
    has_room = (
        target._policy.has_fast_shared_memory and target.limits.shared_bytes >= view.dtype.itemsize * 6144
    )
    place = out._layout.reshaped(tuple(size for size, _ in runs))
    if not (is_turned and has_room and place and view.base in cluster.reads and view.dtype.itemsize > 1):
        return False
    copy_matrices(array_of(view).reshape(place.shape), out._view(place))
    return True


def _launch_cells(cluster: Cluster, stored: Mapping[Tensor, Array], array_of: ArrayOf) -> None:
    root, device = cluster.root, stored[cluster.root].device
    views = [each for node in cluster.nodes for each in node.inputs if each.base not in cluster.nodes]
    layouts = [*(array._layout for array in stored.values()), *(view.layout for view in views)]
    is_flat = cluster.grid is None and all(len(layout.runs()) <= 1 for layout in layouts)
    columns = root.size if is_flat else root.shape[-1]
    parts = Assembly(cluster, cluster.grid or (root.size // columns, columns), stored, array_of)
    if device.target._has_simd and min(parts.rows, parts.columns) >= _WORTH_A_LOOP:
        # Finding each cell's row takes a division, which also keeps the driver from vectorising.
        map_rows.over(parts.rows, 4)(parts.operands, parts.rows, parts.expression, Team(1, 4, 1))
        return
    rest = root.size % LANES if is_flat and root.size > _WORTH_A_SECOND_LAUNCH else 0
    lanes = _lanes(parts.columns - rest, device.target)
    map_cells.over(root.size // lanes)(parts.operands, 0, parts.expression, lanes, is_flat)
    if root.size % lanes:
        map_cells.over(rest)(parts.operands, root.size - rest, parts.expression, 1, is_flat)


def _launch_rows(cluster: Cluster, stored: Mapping[Tensor, Array], array_of: ArrayOf) -> None:
    assert cluster.grid is not None
    parts = Assembly(cluster, cluster.grid, stored, array_of)
    team = _team(parts, stored[cluster.root].device.target)
    items = parts.rows if team.size == 1 else round_up(parts.rows * team.size, team.group)
    map_rows.over(items, team.group)(parts.operands, parts.rows, parts.expression, team)


def _launch_and_split(
    cluster: Cluster, stored: Mapping[Tensor, Array], array_of: ArrayOf, operand: SplitOperand
) -> bool:
    """Says whether the kernel that splits an operand suits the work of computing it."""
    parts, lines = Assembly(cluster, operand.grid, stored, array_of), array_of(operand.lines)
    target, product = lines.device.target, operand.product
    team = _team(parts, target)
    if parts.reads_across_rows or (operand.is_by_rows and team.size < RUNS_IN_BLOCK):
        return False
    producer = (
        ByRows(parts.expression, team)
        if operand.is_by_rows
        else ByColumns(parts.expression, teams_across(target), _lanes(parts.columns, target))
    )
    pieces = split_operand(product.method, lines, operand.is_right, producer, parts.operands)
    product.pieces[operand.is_right] = pieces
    return True


def _team(parts: Assembly, target: Target) -> Team:
    most, subgroup = power_of_two_below(target.limits.group_items), usable_subgroup_size(target)
    if target._has_simd and parts.columns >= _SPAN:
        return Team(1, min(16, most), 1, spans=_SPAN)
    is_long = parts.columns >= 256 and parts.columns % LANES == 0  # several totals pay even on a CPU
    lanes = LANES if is_long else _lanes(parts.columns, target)
    runs = parts.columns // lanes
    # With a row each, neighbouring items then read neighbouring elements.
    has_own_rows = parts.rows >= _PLENTY_OF_ROWS and parts.reads_across_rows
    is_too_short = parts.columns < _SHORTEST_SHARED_ROW and (subgroup == 1 or runs < 4)
    is_too_large = parts.rows * runs > MOST_ELEMENTS // 8
    fixed = target._policy.row_team
    if fixed == 1 or has_own_rows or is_too_short or (is_too_large and lanes == 1 and runs < 64):
        return Team(1, min(64, most), lanes)
    if fixed:
        return Team(min(fixed, most), min(fixed, most), lanes)
    if runs <= subgroup * _MOST_HELD:
        size, group = min(power_of_two_above(runs), subgroup), min(128, most)
    else:
        size = group = min(max(power_of_two_above(ceil_div(runs, _MOST_HELD)), 32), 256, most)
    if (held := ceil_div(runs, size)) <= _MOST_HELD:
        return Team(size, group, lanes, held)
    if parts.columns >= _CROWDS_THE_CACHE and target._policy.has_many_processors:
        size = group = min(1024, most)
    return Team(size, group, lanes, unroll=LANES // lanes)


def _reshaped_or_scratch(out: Array, shape: Sizes) -> Array:
    layout = out._layout.reshaped(shape)
    return out.device.empty(shape, out.dtype) if layout is None else out._view(layout)


def _deliver(result: Array, out: Array) -> None:
    if result._allocation is not out._allocation:
        out[...] = result.reshape(out.shape)


def _launch_columns(cluster: Cluster, out: Array, others: Mapping[Tensor, Array], array_of: ArrayOf) -> None:
    assert cluster.grid is not None
    outer, length, columns = cluster.root.inputs[0].shape
    block = _block(length, columns, out.device.target)
    groups, each_item = outer * ceil_div(columns, block.across * block.lanes), ceil_div(length, block.down)
    pieces = ceil_div(each_item, _MOST_REDUCED_BY_ONE_ITEM)
    if each_item > _REDUCED_WITHOUT_HELP and out.device.target._policy.has_many_processors:
        pieces = max(pieces, min(_ENOUGH_GROUPS // groups, each_item // 2))
    shape = outer * pieces, columns
    result = _reshaped_or_scratch(out, shape) if pieces == 1 else out.device.empty(shape, out.dtype)
    parts, items = Assembly(cluster, cluster.grid, others, array_of), block.down * block.across
    reduce_columns.over(groups * pieces * items, items)(
        result, parts.operands, length, pieces, parts.expression, block
    )
    if pieces == 1:
        _deliver(result, out)
        return
    partial, root = result.reshape(outer, pieces, columns), cluster.root
    assert isinstance(root, ColumnReduce)
    rest = Cluster.of(ColumnReduce.of(from_array(partial), root.inputs[1], root.combine))
    _launch_columns(rest, out, {}, lambda _: partial)


def _block(length: int, columns: int, target: Target) -> Block:
    lanes, items = _lanes(columns, target), min(256, power_of_two_below(target.limits.group_items))
    if not target._policy.in_lockstep:
        return Block(1, 16, lanes)
    across = min(power_of_two_above(columns // lanes), 8 if length > 32 and lanes > 1 else 32, items)
    return Block(min(items // across, power_of_two_above(ceil_div(length, 2))), across, lanes)


def _launch_product(
    cluster: Cluster, out: Array, others: Mapping[Tensor, Array], array_of: ArrayOf, role: SplitRole | None
) -> None:
    product = cluster.product
    assert product is not None and cluster.grid is not None
    result = _reshaped_or_scratch(out, product.shape)
    epilogue: tuple[Any, Any] = None, ()
    if others or not all(node is product or node.is_copy for node in cluster.nodes):
        parts = Assembly(cluster, cluster.grid, others, array_of)
        epilogue = parts.expression, parts.operands
    (a, *rest), accumulator = map(array_of, product.inputs), product.accumulator
    if isinstance(product, Stencil):
        apply_stencil(
            a, rest[0] if rest else None, result, product.axes, accumulator, product.pooling, *epilogue
        )
    elif product.packing:
        b = PackedMatrix(rest[0], rest[1], rest[2] if rest[2:] else None)
        multiply(a, b, result, accumulator, *epilogue, product.precision, product.packing)
    elif launch_split(product, (a, rest[0], result), epilogue, role):
        pass
    elif isinstance(product, Convolution):
        convolve(a, rest[0], result, product.geometry, accumulator, product.precision, *epilogue)
    else:
        multiply(a, rest[0], result, accumulator, *epilogue, product.precision)
    _deliver(result, out)
