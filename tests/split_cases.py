"""Operands that are hard on split products, and their products in exact arithmetic."""

from fractions import Fraction
from itertools import product, starmap

import numpy as np

from caulk import ops
from caulk._kernels.split.panels import Factor, Panels, largest_array
from caulk._kernels.split.planner import method_of


def normal(random, m, n, k, dtype):
    return random.standard_normal((m, k)), random.standard_normal((k, n))


def positive(random, m, n, k, dtype):
    """Truncated sums all err the same way, and equal lines reach the bound of Cauchy and Schwarz."""
    a, b = random.uniform(0.9, 1, (m, k)), random.uniform(0.9, 1, (k, n))
    b[:, 0] = a[0]
    return a * np.linspace(1, 2, m)[:, None], b * np.linspace(-2, -1, n)


def scaled(random, m, n, k, dtype):
    """Rows and columns across the whole exponent range, so some results overflow and some underflow."""
    info, (a, b) = np.finfo(dtype), normal(random, m, n, k, dtype)
    rows, columns = (np.linspace(info.minexp + 24, info.maxexp - 4, size).astype(int) for size in (m, n))
    return np.ldexp(a, rows[:, None]), np.ldexp(b, columns[::-1])


def opposed(random, m, n, k, dtype):
    """Huge rows and tiny columns, whose products are of ordinary sizes."""
    reach, (a, b) = np.finfo(dtype).maxexp - 40, normal(random, m, n, k, dtype)
    rows, columns = random.integers(-20, 20, (m, 1)) + reach, random.integers(-20, 20, n) - reach
    return np.ldexp(a, rows), np.ldexp(b, columns)


def spread(random, m, n, k, dtype, bits):
    """Each element has an exponent of its own, from a range of so many bits."""
    pair = normal(random, m, n, k, dtype)
    return tuple(x * np.exp2(random.uniform(-bits / 2, bits / 2, x.shape)) for x in pair)


def mixed(random, m, n, k, dtype):
    return spread(random, m, n, k, dtype, 20)


def widely_mixed(random, m, n, k, dtype):
    return spread(random, m, n, k, dtype, np.finfo(dtype).maxexp - 48)


def crossed(random, m, n, k, dtype):
    """Only a's small elements meet any but zeros. Each row has its own range, up to 60 bits."""
    (a, b), is_small = normal(random, m, n, k, dtype), random.random(k) < 0.5
    return a * np.exp2(np.linspace(0, -60, m)[:, None] * is_small), b * is_small[:, None]


def cancelling(random, m, n, k, dtype):
    """The second half of the depth undoes the first, but for a last few bits."""
    (a, b), half = normal(random, m, n, k, dtype), k // 2
    a[:, half : 2 * half], a[:, 2 * half :] = a[:, :half], 0
    b[half : 2 * half] = -b[:half] * (1 + np.finfo(dtype).eps * random.integers(0, 3, (half, n)))
    return a, b


def sparse(random, m, n, k, dtype):
    """Many results are a single term, or none."""
    return tuple(x * (random.random(x.shape) < k**-0.5) for x in spread(random, m, n, k, dtype, 60))


CASES = {
    each.__name__: each
    for each in (normal, positive, scaled, opposed, mixed, widely_mixed, crossed, cancelling, sparse)
}


def operands(case, m, n, k, dtype, **options):
    make = CASES.get(case, case)
    return tuple(x.astype(dtype) for x in make(np.random.default_rng(k), m, n, k, dtype, **options))


def with_specials(dtype):
    """Every 32nd line holds something unusual, so that none is helped by its neighbour's being doubted.

    A term overflows, and so does a sum, but not in a way that depends on the order of adding.
    """
    info, (a, b) = np.finfo(dtype), operands("normal", 7 * 32, 3 * 32, 131, dtype)
    a[0, 3], a[32, 130], a[64, :2] = np.inf, np.nan, (np.inf, -np.inf)
    a[96], a[97], a[98, 1:] = 0, -0.0, 0
    a[128] *= info.smallest_subnormal * 64
    a[160, 1:], a[160, 0] = 0, info.smallest_subnormal * 5
    a[192:194], a[192, 4], a[193, 5:7] = 0, info.max / 2, info.max * 0.75
    b[5:7] = np.cos(b[5:7] / 4)
    b[3, 1], b[0, 2], b[:, 3], b[:, 4] = 0, 0, 0, abs(b[:, 4])
    b[:, 32] *= 2.0 ** (info.maxexp - 30)
    b[7, 64] = -np.inf
    return a, b


def agree_on_specials(found, ordinary):
    """Whether two products of `with_specials` have the same infinities, NaNs, signed zeros and subnormals."""
    info = np.finfo(found.dtype)
    found, ordinary = (
        np.where(np.isnan(x), 1, np.where(abs(x) < info.tiny, x, np.copysign(2 + np.isinf(x), x)))
        for x in (found, ordinary)
    )
    return np.array_equal(found, ordinary) and np.array_equal(np.signbit(found), np.signbit(ordinary))


def factorisation_errors(device, size):
    """The backward errors of a solution and of QR, and how far Q is from orthogonal."""
    a, b = operands("normal", size, 4, size, np.float64)
    x, norm = ops.linalg.solve(device.array(a), device.array(b)).numpy(), np.linalg.norm
    q, r = (each.numpy() for each in ops.linalg.qr(device.array(a)))
    return (
        norm(a @ x - b) / norm(a) / norm(x),
        norm(q @ np.triu(r) - a) / norm(a),
        abs(q.T @ q - np.eye(size)).max(),
    )


def method_however_small(problem, target, *_):
    """In place of the planner's choice."""
    return method_of(problem.accumulator, problem.depth, target) if problem.precision == "split" else None


def split_product(a, b):
    """However small, and without a plan, which would remember an earlier choice."""
    out, target = a.device.array(np.full((*a.shape[:-1], b.shape[-1]), np.nan, a.dtype)), a.device.target
    panels = Panels(method_of(a.dtype, a.shape[-1], target), largest_array(target))
    panels.multiply(Factor(a, False), Factor(b.mT, True), out)
    return out


LIMB = 18  # bits. A word holds the sum of 2 ** 27 products of two.


def _taken_apart(line):
    """Each element's power of two, whether it is negative, and the limbs of the integer that is left."""
    (fractions, exponents), bits = np.frexp(line), np.finfo(line.dtype).nmant + 1
    whole = np.ldexp(abs(fractions), bits).astype(np.int64)
    return exponents - bits, line < 0, [whole >> at & (1 << LIMB) - 1 for at in range(0, bits, LIMB)]


def _exact_dot(x, y):
    """And that of the magnitudes. Terms with the same power of two and sign are added first, in words."""
    exponents = x[0].astype(np.int64) + y[0]
    least = int(exponents.min())
    bins = 2 * (exponents - least) + (x[1] ^ y[1])
    sums = np.zeros((len(x[2]) + len(y[2]), bins.max() + 1), np.int64)
    for (i, p), (j, q) in product(enumerate(x[2]), enumerate(y[2])):
        np.add.at(sums[i + j], bins, p * q)
    by_sign = [0, 0]
    for limb, at in np.argwhere(sums).tolist():
        by_sign[at % 2] += int(sums[limb, at]) << LIMB * limb + at // 2
    return (by_sign[0] - by_sign[1]) * Fraction(2) ** least, sum(by_sign) * Fraction(2) ** least


class Exact:
    """A product and |a| @ |b|, as fractions. A large one has only some of its rows and columns."""

    def __init__(self, a, b, terms=100_000):
        self.info, self.depth = np.finfo(a.dtype), len(b)
        side = max(int((terms / self.depth) ** 0.5), 4)
        rows, columns = (np.unique(np.linspace(0, n - 1, side).astype(int)) for n in (len(a), b.shape[1]))
        self.part = np.ix_(rows, columns)
        pairs = product(map(_taken_apart, a[rows]), map(_taken_apart, b.T[columns]))
        self.values, self.sizes = zip(*starmap(_exact_dot, pairs), strict=True)

    def errors(self, result):
        """In roundoffs of |a| @ |b|, where the ordinary product's bound is the depth.

        Each term may also lose the least normal number, and a result may be anything if |a| @ |b| overflows.
        """
        roundoff, tiny, huge = (
            Fraction(float(x)) for x in (self.info.eps / 2, self.info.tiny, self.info.max)
        )
        found = []
        for value, exact, size in zip(result[self.part].flat, self.values, self.sizes, strict=True):
            if size > huge:
                continue
            if not np.isfinite(value) or (value and not size):
                found.append(np.inf)
            else:
                error = max(abs(Fraction(float(value)) - exact) - 2 * self.depth * tiny, 0)
                found.append(float(min(error and error / (size * roundoff), 10**300)))
        return np.array(found)
