"""Divides a graph into clusters, each of which becomes one kernel with one result.

Working back from the outputs, a node joins the cluster of its users if they are all in the same one and all
read it in place. A cluster runs over a grid of rows and columns; its nodes have either a value for every cell
or, if they come from reducing the rows, one for each row. So layer norm and softmax fuse with no pattern to
recognise, and whatever follows a matrix product elementwise becomes its epilogue.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from caulk._graph.tensor import Tensor, in_order

Grid = tuple[int, int]
_MOST_NODES = 64


@dataclass(eq=False)
class Cluster:
    root: Tensor
    nodes: set[Tensor] = field(default_factory=set)
    reads: set[Tensor] = field(default_factory=set)  # what its nodes use that is outside it
    grid: Grid | None = None  # until a product or a reduction fixes it
    product: Tensor | None = None

    def add(self, node: Tensor, grid: Grid | None) -> None:
        self.nodes.add(node)
        self.reads = self.reads_with(node)
        self.grid = grid
        if node.kind == "matmul":
            self.product = node

    def reads_with(self, node: Tensor) -> set[Tensor]:
        return (self.reads - {node}) | {each.base for each in node.inputs if each.base.kind != "scalar"}


def _own_grid(node: Tensor) -> Grid | None:
    if node.kind == "reduce":
        return node.size, node.inputs[0].shape[-1]
    return (node.size // node.shape[-1], node.shape[-1]) if node.kind == "matmul" else None


def find_clusters(outputs: list[Tensor], most_arrays: int) -> list[Cluster]:
    """In an order in which they can run. No cluster reads more than `most_arrays`, unless one node does."""
    nodes = [node for node in in_order(outputs) if node.size]
    uses: defaultdict[Tensor, list[tuple[Tensor, int]]] = defaultdict(list)
    reduced_from: dict[Tensor, Grid | None] = {}  # for a node with one value a row, the rows' grid
    for node in nodes:
        for position, each in enumerate(node.inputs):
            uses[each.base].append((node, position))
        inherited = (
            reduced_from.get(each.base) for each in node.inputs if each.is_reshape and node.kind == "map"
        )
        reduced_from[node] = _own_grid(node) if node.kind == "reduce" else next(filter(None, inherited), None)

    results = {output.base for output in outputs}
    cluster_of: dict[Tensor, Cluster] = {}
    clusters = []
    for node in reversed(nodes):
        if node.kind in ("array", "scalar"):
            continue
        homes = {cluster_of[user] for user, _ in uses[node]}
        grids = _grids_needed(node, uses[node], reduced_from[node])
        if node not in results and len(homes) == 1 and grids is not None:
            (home,) = homes
            has_room = len(home.nodes) < _MOST_NODES and len(home.reads_with(node)) <= max(
                most_arrays, len(home.reads)
            )
            if has_room and _suits(home, node, grids):
                home.add(node, next(iter(grids), home.grid))
                cluster_of[node] = home
                continue
        clusters.append(cluster_of.setdefault(node, Cluster(node)))
        clusters[-1].add(node, _own_grid(node))
    return clusters[::-1]


def _grids_needed(
    node: Tensor, uses: list[tuple[Tensor, int]], reduced_from: Grid | None
) -> set[Grid] | None:
    """The grids that computing `node` inside its users implies, or None if some user needs it in memory."""
    grids = {_own_grid(node)}
    for user, position in uses:
        seen_as = user.inputs[position]
        if user.kind in ("matmul", "concat", "call", "part") or (user.kind, position) == ("gather", 0):
            return None
        if not seen_as.is_reshape:
            if reduced_from is None or not _spreads_rows(seen_as, reduced_from):
                return None
            grids.add(reduced_from)
    return None if node.kind in ("concat", "call", "part") else {grid for grid in grids if grid}


def _spreads_rows(view: Tensor, grid: Grid) -> bool:
    rows, columns = grid
    return view.layout.offset == 0 and view.layout.runs() == [(rows, 1)] * (rows > 1) + [(columns, 0)]


def _suits(cluster: Cluster, node: Tensor, grids: set[Grid]) -> bool:
    if not grids:
        return True
    if len(grids) > 1 or cluster.product is not None:
        return False
    return cluster.grid is None or (node.kind != "matmul" and cluster.grid in grids)
