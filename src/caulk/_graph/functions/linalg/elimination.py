"""Linear systems and determinants, by Gaussian elimination with pivoting."""

import math

import numpy as np

from caulk._graph.functions.linalg.matrices import (
    adjoint,
    computed,
    diagonal,
    heights,
    identity,
    less_product,
    scale_of,
    stacked,
    substitute_back,
)
from caulk._graph.nodes import ops
from caulk._graph.nodes.calls import call
from caulk._graph.nodes.origins import with_gradient, with_gradients
from caulk._graph.nodes.tensor import Tensor
from caulk._kernels.fused import LANES
from caulk._kernels.linalg import small_systems
from caulk._kernels.linalg.panels import factor_rows, panel_size, stretch_size, substitute
from caulk._kernels.linalg.pivoting import pivot
from caulk._lang.dtypes import INT32, is_complex
from caulk._lang.source import func
from caulk._lang.values import Number
from caulk._runtime.array.array import Array

_LONGEST_PRODUCT = 32  # of numbers under 4, which float32 holds


def _side_by_side(*matrices: Tensor) -> Tensor:
    """With zeros after them, so that products can load whole vectors of each row."""
    first, width = matrices[0], sum(each.shape[2] for each in matrices)
    return ops.concat([*matrices, ops.full((*first.shape[:2], -width % LANES), 0, first.dtype)], 2)


def _triangulated(rest: Array) -> tuple[Array, Array]:
    """The upper factor, with the right side that is beside it; and the pivots. It uses `rest` up."""
    device, (count, size, _), stretch = rest.device, rest.shape, stretch_size(rest)
    upper, flips = device.empty(rest.shape, rest.dtype), device.empty((count, size), INT32)
    for start in range(0, size, stretch):
        end = min(start + stretch, size)
        lower = _eliminate_stretch(rest, upper[:, start:end, start:], flips[:, start:end])
        if end < size:
            rest = less_product(rest[:, stretch:, stretch:], lower, upper[:, start:end, end:])
    return upper, computed(lambda u, odd: ops.where(odd, -diagonal(u), diagonal(u)), upper, flips)


def _eliminate_stretch(x: Array, upper: Array, flips: Array | None, keeps_lower: bool = False) -> Array:
    """Fills in some rows of the upper factor, and gives the multipliers of the rows below those.

    Past the stretch's own columns, those rows are exchanged but not yet updated. So meanwhile each panel's
    multipliers take its place, where they are exchanged too. With no `flips`, no rows are exchanged.
    One that `keeps_lower` also puts those rows' own multipliers below the diagonal.
    """
    (count, height, width), stretch, panel = x.shape, upper.shape[1], panel_size(x)
    for start in range(0, stretch, panel):
        end = min(start + panel, stretch)
        head, rows = x.device.empty((count, end - start, width), x.dtype), upper[:, start:end, start:]
        if flips is None:
            head[...] = x[:, start:end]
        else:
            pivot(x[:, start:], head, flips[:, start:end], panel, start)
        if start and stretch < width:
            late = head[:, :, stretch:]
            late[...] = less_product(late, head[:, :, :start], upper[:, :start, stretch:])
        factor_rows(head[:, :, start:], rows, panel, is_cholesky=False)
        if keeps_lower:
            _keep_multipliers(head[:, :, :end], upper[:, start:end, :end], start)
        if end == height:
            break
        lower = x.device.empty((count, end - start, height - end), x.dtype).mT
        substitute(upper[:, start:end, start:end].mT, x[:, end:, start:end].mT, lower.mT)
        if stretch <= panel:
            return lower
        x[:, end:, start:end], near = lower, x[:, end:, end:stretch]
        if near.size:
            near[...] = less_product(near, lower, upper[:, start:end, end:stretch])
    return x[:, stretch:, :stretch]


def _keep_multipliers(head: Array, factors: Array, start: int) -> None:
    """A panel's rows have those of the earlier panels, before `start`. Its own follow from its triangle."""
    triangle = factors[:, :, start:]
    substitute(triangle.mT, head[:, :, start:].mT, (own := head.device.empty(triangle.shape, head.dtype)).mT)
    triangle[...] = computed(lambda lower, upper: ops.where(heights(upper) < 0, lower, upper), own, triangle)
    factors[:, :, :start] = head[:, :, :start]


def _launch_factors(x: Array, factors: Array, flips: Array | None = None) -> None:
    size = min(x.shape[1:])
    factors[:, size:, :size] = _eliminate_stretch(x.copy(), factors[:, :size], flips, keeps_lower=True)


def lu(x: Tensor, pivots: bool = True) -> tuple[Tensor, Tensor]:
    """As in LAPACK: both factors in one matrix, and the row that each in turn was exchanged with, from 0."""
    matrices, places = stacked(x), ops.arange(min(x.shape[-2:]))
    results = [(matrices.shape, x.dtype), *[((matrices.shape[0], places.size), INT32)] * pivots]
    factors, *flips = call(_launch_factors, [matrices], results, takes_views=True, name="LU's factors")
    shape = (*x.shape[:-2], places.size)
    swaps = ops.reshape(flips[0], shape) + places if pivots else ops.broadcast_to(places, shape)
    return ops.reshape(factors, x.shape), swaps


def solve_upper(a: Tensor, b: Tensor) -> Tensor:
    """With the upper triangle, in which a zero on the diagonal counts as 1. The leading axes are equal."""
    operands = [stacked(a), stacked(b)]
    (x,) = call(substitute_back, operands, [(operands[1].shape, b.dtype)], takes_views=True)
    return ops.reshape(x, b.shape)


def _launch(a: Array, b: Array, pivots: Array, x: Array) -> None:
    if small_systems.is_small(a):
        small_systems.eliminate(a, pivots, (b, x) if b.size else None)
        return
    size = a.shape[1]
    upper, pivots[...] = _triangulated(computed(_side_by_side, a, b))
    if b.size:
        substitute_back(upper[:, :, :size], upper[:, :, size : size + b.shape[2]], x)


def pivots_and_solution(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Pivots that multiply to the determinant, and the solution. The leading axes are equal."""
    left, right = stacked(a), stacked(b)
    results = [(left.shape[:2], a.dtype), (right.shape, a.dtype)]
    pivots, x = call(_launch, [left, right], results, takes_views=True)
    return ops.reshape(pivots, a.shape[:-1]), ops.reshape(x, b.shape)


def solve(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The solution, and whether each matrix is singular."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if b.size and a.size == a.shape[-1] ** 2 and b.size > b.shape[-2] * b.shape[-1]:  # one matrix serves all
        sides = ops.moveaxis(ops.broadcast_to(b, (*batch, *b.shape[-2:])), -2, 0)
        x, is_singular = solve(ops.reshape(a, a.shape[-2:]), ops.reshape(sides, (a.shape[-1], -1)))
        return ops.moveaxis(ops.reshape(x, sides.shape), 0, -2), is_singular
    a, b = (ops.broadcast_to(each, (*batch, *each.shape[-2:])) for each in (a, b))
    pivots, found = pivots_and_solution(a, b)

    def backward(gradient: Tensor) -> list[Tensor]:
        by_b = _solved_or_nan(adjoint(a), gradient)
        return [-(by_b @ adjoint(x)), by_b]

    x = with_gradient(found, [a, b], backward)
    return x, ops.reduce_axes("maximum", ops.apply("equal", pivots, 0), -1)


def _solved_or_nan(a: Tensor, b: Tensor) -> Tensor:
    x, is_singular = solve(a, b)
    return ops.where(is_singular[..., None, None], math.nan, x)


def _of_logarithm(a: Tensor, gradient: Tensor) -> list[Tensor]:
    """The gradient of the matrices, given that of their determinants' logarithms."""
    inverse = _solved_or_nan(adjoint(a), identity(a.shape, a.dtype))
    return [ops.vanishing_with(gradient[..., None, None], gradient[..., None, None] * inverse)]


@func
def _times_power_of_two(x: Number, power: Number) -> Number:
    """In halves, since the whole power may be out of range where the result is not."""
    half = math.floor(0.5 * power)
    return x.dtype(0) if x == 0 else x * math.exp2(half) * math.exp2(power - half)


def determinant(a: Tensor) -> Tensor:
    """The pivots' exponents are added apart, so that no partial product overflows."""
    pivots = pivots_and_solution(a, a[..., :0])[0]
    powers = ops.full((*a.shape[:-2], 1), 0, ops.real(pivots).dtype)
    while True:
        scales = scale_of(pivots[..., None], -1)[..., 0]
        exponents = ops.apply("round", ops.apply("log2", scales))
        pivots, powers = pivots * (1 / scales), powers + ops.reduce_axes("add", exponents, -1, keepdims=True)
        if pivots.shape[-1] <= _LONGEST_PRODUCT:
            break
        ones = ops.full((*pivots.shape[:-1], -pivots.shape[-1] % _LONGEST_PRODUCT), 1, pivots.dtype)
        runs = (*a.shape[:-2], (pivots.shape[-1] + ones.shape[-1]) // _LONGEST_PRODUCT, _LONGEST_PRODUCT)
        pivots = ops.reduce_axes("multiply", ops.reshape(ops.concat([pivots, ones], -1), runs), -1)
    product = ops.map_elements(
        _times_power_of_two, a.dtype, ops.reduce_axes("multiply", pivots, -1), powers[..., 0]
    )
    found: Tensor = with_gradient(product, [a], lambda g: _of_logarithm(a, g * ops.conjugate(found)))
    return found


def signed_logarithm(a: Tensor) -> list[Tensor]:
    """The determinant's sign, and the logarithm of its size."""
    pivots = pivots_and_solution(a, a[..., :0])[0]
    sign = ops.apply("sign", ops.reduce_axes("multiply", ops.apply("sign", pivots), -1)) + 0
    logarithm = ops.reduce_axes("add", ops.apply("log", ops.apply("abs", pivots)), -1)

    def backward(by_sign: Tensor, by_size: Tensor) -> list[Tensor]:
        if is_complex(a.dtype):
            by_size = ops.from_parts(by_size, ops.apply("imag", by_sign * ops.conjugate(found[0])))
        return _of_logarithm(a, by_size)

    found = with_gradients([sign, logarithm], [a], backward)
    return found
