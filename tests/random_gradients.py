"""First and second derivatives at awkward points, against finite differences in a thousand bits.

An infinity stands for a limit. A derivative is compared only where it has one finite value, except that at a
kink it may be anything between those of the two sides. A second derivative needs a finite first one.
"""

import functools
import itertools
import random

import mpmath
import numpy as np
from mpmath import mpf

import caulk as ck
from caulk import ops

BITS = 1200
ROUNDING = {np.float32: 2e-5, np.float64: 1e-12, np.float16: 6e-3, ck.bfloat16: 5e-2}
NAN = mpf("nan")


class Exact:
    """`caulk.ops`, for NumPy arrays of mpmath's numbers."""

    def __getattr__(self, name):
        function = SCALAR.get(name) or getattr(mpmath, name)

        def real(*operands):
            try:
                result = function(*operands)
            except (ZeroDivisionError, ValueError, OverflowError):
                return NAN
            return NAN if isinstance(result, mpmath.mpc) else result

        return lambda *operands: np.frompyfunc(real, len(operands), 1)(*operands)

    sum, prod, max, min, mean = map(staticmethod, (np.sum, np.prod, np.max, np.min, np.mean))
    where, take, cumulative_sum, cumulative_prod = map(
        staticmethod, (np.where, np.take, np.cumsum, np.cumprod)
    )

    def clip(self, x, least, most):
        return self.minimum(self.maximum(x, least), most)

    def vecdot(self, a, b):
        return np.sum(a * b, -1)

    def var(self, x, axis):
        return np.mean((x - np.mean(x, axis, keepdims=True)) ** 2, axis)

    def std(self, x, axis):
        return self.sqrt(self.var(x, axis))

    def log_softmax(self, x, axis=-1):
        x = x - np.max(x, axis, keepdims=True)
        return x - self.log(np.sum(self.exp(x), axis, keepdims=True))

    def softmax(self, x, axis=-1):
        return self.exp(self.log_softmax(x, axis))

    def layer_norm(self, x, scale):
        return (x - np.mean(x, -1, keepdims=True)) * self.rsqrt(self.var(x, -1)[:, None] + 1e-5) * scale

    def gelu(self, x, approximate=False):
        inner = mpmath.sqrt(2 / mpmath.pi) * (x + 0.044715 * x**3)
        return x * (self.sigmoid(2 * inner) if approximate else self.erfc(-x / mpmath.sqrt(2)) / 2)

    def attention(self, queries, keys, values, causal=False):
        scores = queries @ keys.T / mpmath.sqrt(keys.shape[1])
        return self.softmax(np.where(np.tri(*scores.shape) + (not causal), scores, -mpmath.inf)) @ values


SCALAR = {
    "abs": abs,
    "add": lambda a, b: a + b,
    "copysign": lambda a, b: abs(a) * (mpmath.sign(b) or NAN),
    "divide": lambda a, b: a / b,
    "erf": lambda x: mpmath.erf(x) if abs(x) < 1000 else mpmath.sign(x),
    "erfc": lambda x: mpmath.erfc(x) if abs(x) < 1000 else 1 - mpmath.sign(x),
    "log2": lambda x: mpmath.log(x, 2),
    "logaddexp": lambda a, b: max(a, b) + mpmath.log1p(mpmath.exp(-abs(a - b))),
    "maximum": max,
    "minimum": min,
    "multiply": lambda a, b: a * b,
    "negative": lambda x: -x,
    "pow": lambda a, b: (
        NAN if abs(a) == 1 and abs(b) > 2**150 else a**b
    ),  # 1 to an infinite power has no limit
    "reciprocal": lambda x: 1 / x,
    "remainder": lambda a, b: a - b * mpmath.floor(a / b),
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "square": lambda x: x * x,
    "subtract": lambda a, b: a - b,
}
UNARY = """abs acos acosh asin asinh atan atanh cos cosh erf exp expm1 floor gelu log log10 log1p log2
negative reciprocal rsqrt sigmoid sin sinh sqrt square tan tanh"""
BINARY = "add atan2 copysign divide hypot logaddexp maximum minimum multiply pow remainder subtract"
BY_AXIS = "cumulative_prod cumulative_sum log_softmax max mean min prod softmax std sum var"
ROWS = np.int32([1, -2, 1])


def applying(name, **keywords):
    return lambda xp, *operands: getattr(xp, name)(*operands, **keywords)


# Each function, with the shapes of its operands.
ELEMENTWISE = {
    **{name: (applying(name), (6,)) for name in UNARY.split()},
    **{name: (applying(name), (4,), (4,)) for name in BINARY.split()},
    "approximate gelu": (applying("gelu", approximate=True), (6,)),
    "clip": (lambda xp, x: xp.clip(x, 0.0, 1.0), (6,)),
    "polynomial": (lambda xp, x: xp.pow(x, np.arange(4).astype(x.dtype)), (4,)),
    "guarded root": (lambda xp, x: xp.where(x > 0.25, xp.sqrt(x), 0.0), (6,)),
    "guarded entropy": (lambda xp, x: xp.where((x > 0.25) & (x < 9), x * xp.log(x), 0.0), (6,)),
    "taken rows": (lambda xp, x: xp.sqrt(xp.take(x, ROWS, axis=0)), (3, 2)),
    "taken columns": (lambda xp, x: xp.sqrt(xp.take(x, ROWS, axis=1)), (2, 3)),
}
MIXING = {
    **{
        f"{name} of axis {axis}": (applying(name, axis=axis), (2, 3))
        for name in BY_AXIS.split()
        for axis in (0, 1)
    },
    "chained logaddexp": (lambda xp, x: xp.logaddexp(xp.logaddexp(x[0], x[1]), x[2]), (3, 2)),
    "layer norm": (applying("layer_norm"), (2, 4), (4,)),
    "dot product": (applying("vecdot"), (2, 2), (2,)),
}
PRODUCTS = {
    "product": (lambda xp, a, b: a @ b, (2, 2), (2, 2)),
    "attention": (applying("attention"), (2, 2), (3, 2), (3, 1)),
    "causal attention": (applying("attention", causal=True), (2, 2), (2, 2), (2, 1)),
}
FUNCTIONS = ELEMENTWISE | MIXING | PRODUCTS


def numbers_for(name, dtype, order, choose):
    """A few that the operands repeat, so that ties and constant rows are common."""
    large = 200 if dtype == np.float16 else 1e9
    edges = [0, 0, 1, -1, 2, 0.5, choose.uniform(-1, 1), choose.uniform(-6, 6), choose.uniform(0, 30)]
    if name in ELEMENTWISE or name.startswith(("softmax", "log_softmax", "max", "min")):
        edges += [np.inf, -np.inf, large, -large, 1 / large]
    if name == "chained logaddexp":
        edges += [-np.inf] * 4
    if name in ELEMENTWISE and order == 1:
        edges += [5e4, -5e4, 1e-4] if dtype == np.float16 else [1e30, -1e30, 1e-30]
    return choose.choices(edges, k=choose.choice([1, 2, 3, 8]))


@functools.cache
def differentiated(name, order, device):
    function = FUNCTIONS[name][0]

    def loss(operands, weights):
        return ops.sum(ops.where(weights != 0, function(ops, *operands) * weights, 0))

    def along(operands, weights, directions):
        gradients = ck.grad(loss)(operands, weights)
        return sum(
            ops.sum(ops.where(d != 0, gradient * d, 0))
            for gradient, d in zip(gradients, directions, strict=True)
        )

    def both(operands, weights, directions):
        gradients = (
            ck.grad(loss)(operands, weights) if order == 1 else ck.grad(along)(operands, weights, directions)
        )
        return function(ops, *operands), gradients

    return ck.jit(both, device=device)


def exact(array, infinity=None):
    return np.frompyfunc(lambda x: mpf(x) if np.isfinite(x) else (infinity() + 0.3) * int(np.sign(x)), 1, 1)(
        array.astype(np.float64)
    )


def differences(function, operands, weights, directions, order, step, infinity):
    """For each element of each operand: the derivative from each side, and the size of its terms."""
    points, counted = [exact(each, infinity) for each in operands], weights != 0
    weights = exact(weights)[counted]

    @functools.cache
    def value(which, at, side, turn):
        moved = [x + exact(d) * (turn * step) for x, d in zip(points, directions, strict=True)]
        moved[which].flat[at] += side * step / 3
        return np.asarray(function(Exact(), *moved))[counted] * weights

    def terms(which, at, side, turn):
        change = value(which, at, side, turn) - value(0, 0, 0, turn)
        if turn:
            change = (change - value(which, at, side, 0) + value(0, 0, 0, 0)) / (turn * step)
        return change / (side * step / 3)

    ways = list(itertools.product((-1, 1), (0,) if order == 1 else (-1, 1)))
    places = [(which, at) for which, each in enumerate(operands) for at in range(each.size)]
    found = [[terms(*place, *way) for way in ways] for place in places]
    sides = np.array([[float(sum(each)) for each in row] for row in found])
    return sides, np.array([float(sum(abs(row[0]))) for row in found])


def check(seed, device):
    """What is wrong, if anything."""
    choose, name = random.Random(seed), list(FUNCTIONS)[seed % len(FUNCTIONS)]
    function, *shapes = FUNCTIONS[name]
    order, dtype = 1 + seed // len(FUNCTIONS) % 2, choose.choice([np.float32, *ROUNDING])
    numbers = numbers_for(name, dtype, order, choose)

    def drawn(shape, among):
        return np.reshape(choose.choices(among, k=int(np.prod(shape))), shape).astype(dtype)

    operands, directions = ([drawn(shape, among) for shape in shapes] for among in (numbers, [1, -1, 0.5, 0]))
    with mpmath.workprec(BITS), np.errstate(all="ignore"):
        shape = function(Exact(), *(np.full(shape, mpf(1)) for shape in shapes)).shape
        weights = drawn(shape, [1, 1, -2, 0.5, 0])
        result, gradients = differentiated(name, 1, device)(operands, weights, directions)
        if np.isnan(result.numpy().astype(np.float64))[weights != 0].any():
            return None
        if order == 2:
            directions = [
                np.where(np.isfinite(g.numpy()), d, 0).astype(dtype)
                for g, d in zip(gradients, directions, strict=True)
            ]
            gradients = differentiated(name, order, device)(operands, weights, directions)[1]
        (sides, sizes), (again, _) = (
            differences(function, operands, weights, directions, order, mpf(2) ** -bits, infinity)
            for bits, infinity in (
                (300, lambda: mpf(2) ** 200),
                (320, lambda: mpf(2) ** choose.randrange(210, 260) * choose.uniform(1, 2)),
            )
        )
        if order == 2 and len(operands) > 1:  # the operands' terms may cancel
            turned = [-directions[0], *directions[1:]]
            sizes += differences(
                function, operands, weights, turned, 2, mpf(2) ** -300, lambda: mpf(2) ** 200
            )[1]
        found = np.concatenate([each.numpy().ravel() for each in gradients]).astype(np.float64)
        least, most = (1e-4, 6e4) if dtype == np.float16 else (1e-15, 1e38)
        if name not in ELEMENTWISE:  # then terms as large as the operands cancel
            least = np.clip(np.abs(numbers).max(), 1, 30)
        slack = ROUNDING[dtype] * (sizes + max(least, order - 1))
        is_defined = (np.abs(sides - again) <= slack[:, None] / 100).all(1) & (sizes < most)
        is_right = (sides.min(1) - slack <= found) & (found <= sides.max(1) + slack)
    if not (wrong := np.flatnonzero(is_defined & ~is_right)).size:
        return None
    return (
        f"derivative {order} of {name} at {[each.tolist() for each in operands]} in {np.dtype(dtype)}, with "
        f"the weights {weights.tolist()}: elements {wrong} are {found[wrong]}, not {sides[wrong].mean(1)}"
    )
