"""Random kernels that mix weak numbers with every dtype. Python runs the same source for comparison.

A kernel is several probes. Each is a function of an item's index `i`, an integer element `x`, a float32
element `f`, a float element `y`, and scalar arguments; its result is stored in an array of some dtype.
"""

import math
import random
from typing import NamedTuple

import ml_dtypes
import numpy as np
from support import define

import caulk as ck

PROBES, ITEMS = 8, 24
INTEGERS = [np.dtype(ck.bool), *(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))]
FLOATS = list(map(np.dtype, (ck.float16, ck.bfloat16, ck.float32, ck.float64)))
SYMBOLS = ("<", "<=", "==", "!=", ">", ">=")
ERRORS = {2: 2e-5, 4: 2e-5, 8: 1e-13}  # of a weak float that ends in a float of so many bytes, relatively


class Unspecified(Exception):
    """Rounding may decide a comparison either way."""


class Probe(NamedTuple):
    lines: list[str]
    dtype: np.dtype
    error: float = 0  # 0 for a result that is exact


@ck.func
def below(a, b):
    return a < b


def _bounds(dtype):
    return (0, 1) if dtype == ck.bool else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


class Generator(random.Random):
    def prepare(self):
        self.integer, self.floats = self.choice(INTEGERS), self.sample(FLOATS, 2)
        least, most = _bounds(self.integer)
        self.centre = self.choice(
            [0, least, most, most // 3, min(most, 2**24), min(most, 2**53), min(most, 17 * 10**8)]
        )
        near = [self.centre + self.randint(-3, 3) * self.choice([1, 1, 64]) for _ in range(ITEMS)]
        self.x = np.array([min(max(each, least), most) for each in near], self.integer)
        self.f = np.float32([self.near_centre() for _ in range(ITEMS)])
        self.y = np.array([self.uniform(0.5, 2) for _ in range(ITEMS)]).astype(self.floats[0])
        self.scalars = {"h": self.uniform(0.05, 2), "n": self.randint(2, 5), "t": self.near_centre()}
        self.scalars["m"] = (
            min(self.centre + self.randint(-2, 2), 2**63 - 1) if self.centre >= 0 else self.centre + 1
        )

    def near_centre(self):
        if self.random() < 0.15:
            return self.choice([math.inf, -math.inf, math.nan, -0.0, 1e30, -1e30, 1e-30, -0.5])
        return float(self.centre + self.choice([0, 0, 1, -1, 0.5, -0.5, 1e-3, 64]))

    def whole(self):
        """An integer from 1 to about 100."""
        element = "int(x)" if self.integer == ck.bool else "x % 7 + 1"
        return self.choice(["(i + 1)", "(int(i) + 2)", "n", "3", f"({element} + 1)", f"ck.{self.integer}(1)"])

    def weak(self, depth, names=()):
        """A positive weak float, by steps that lose no accuracy."""
        if depth == 0:
            return self.choice(
                ["h", repr(self.uniform(0.3, 3)), *names, *names, "((i + 1) * h)", "((i + 1) / n)"]
            )
        a, b, k = self.weak(depth - 1, names), self.weak(self.randrange(depth), names), self.whole()
        return self.choice(
            [
                *(f"({a} {symbol} {b})" for symbol in "+*/"),
                *(f"({a} {symbol} {k})" for symbol in "+*/"),
                *(f"({k} {symbol} {a})" for symbol in "+*/"),
                *(f"{name}({a}, {self.choice([b, k])})" for name in ("min", "max", "math.hypot")),
                *(f"math.{name}({a})" for name in ("sqrt", "sqrt", "log1p", "atan")),
                *(
                    f"abs(-{a})",
                    f"{a} ** 0.5",
                    f"float({a})",
                    f"({a} if i % 2 else {k})",
                    f"({a} if n > 3 else {b})",
                ),
                *(
                    f"({a} if below({a}, {b}) else {b})",
                    f"({a}, {b})[i & 1]",
                    f"(2 + math.sin(1 / (1 + {a})))",
                ),
            ]
        ).join("()")

    def stored(self):
        """Ends in a store, after a loop, a branch or neither."""
        dtype, lines = self.choice(self.floats), [f"a, b = {self.weak(1)}, {self.weak(0)}"]
        step = f"a = math.sqrt({self.weak(1, 'ab')})"
        lines += self.choice(
            [
                [],
                ["for k in range(n):", f"    {step} + k", "    b = b + 1"],
                ["while below(b, 9.25):", "    b = b * 1.5 + 0.7", f"    {step} + 1 / b"],
                [f"if below({self.weak(1, 'ab')}, b):", f"    {step}", "    b, a = a, b"],
            ]
        )
        return Probe(
            [*lines, f"return math.log1p({self.weak(1, 'ab')} + a + b)"], dtype, ERRORS[dtype.itemsize]
        )

    def bisected(self):
        """Reaches the accuracy of what it is stored in only if it compares in that."""
        dtype, power = self.choice(self.floats), self.choice(["c * c", "c * c * c", "c * (c + i)"])
        lines = [
            "a, b = 0.0, 64",
            f"for _ in range({60 if dtype.itemsize == 8 else 32}):",
            "    c = (a + b) / 2",
        ]
        lines += [f"    if {power} < {self.whole()} + h:", "        a = c", "    else:", "        b = c"]
        return Probe([*lines, f"return {self.choice('ab')}"], dtype, ERRORS[dtype.itemsize])

    def met(self):
        """Takes the type of an element that it meets."""
        dtype = self.floats[0]
        weak = f"(1 + math.atan({self.weak(2)}))"
        result = self.choice([f"y {self.choice('+*/')} {weak}", f"max({weak}, y)", f"y if i % 3 else {weak}"])
        error = ERRORS[dtype.itemsize] + 2 * float(ml_dtypes.finfo(dtype).eps)
        return Probe([f"return {result}"], dtype, error)

    def compared(self):
        """An integer and a weak number, by every operator."""
        integers = ["x", "x", "m", str(self.scalars["m"] + 1)] + ["int(x)"] * (self.integer != ck.uint64)
        others = ["t", "-t", f"float('{self.near_centre()}')", "float(f)", "float(f)", "t + h", "m"]
        pair = self.sample([self.choice(integers), self.choice(others)], 2)
        bits = " + ".join(f"({1 << at} if a {symbol} b else 0)" for at, symbol in enumerate(SYMBOLS))
        return Probe([f"a, b = {', '.join(pair)}", f"return {bits}"], np.dtype(ck.int64))

    def chosen(self):
        """A counter beside an integer that may not hold it."""
        first = self.choice([-300, -2, 126, 254, 32766, 65534, 2**31 - 2, 2**32 - 2])
        element = "ck.uint8(x % 2)" if self.integer == ck.uint64 else "x"
        body = self.choice(
            [
                ["r = e if k - first == i % 4 else k"],
                ["if k - first == i % 7:", "    r = k"],
                [f"r = {self.choice(['min', 'max'])}(r, k)"],
                ["r = (e, k)[i & 1]"],
            ]
        )
        lines = [f"r = e = {element}", f"first = {first}", "for k in range(first, first + n):"]
        return Probe([*lines, *(f"    {line}" for line in body), "return r"], np.dtype(ck.int64))

    def on_host(self):
        """What the host knows keeps Python's precision without meeting a float64."""
        a = self.choice(
            ["h * 1e9", "h / 3e-12", "(h if n > 3 and h < 1 else h + 1) * 1e10", "math.exp(h) * 1e11"]
        )
        result = self.choice(
            [f"round({a})", f"int({a})", f"math.floor({a})", f"{a} < {a} + 1", f"({a}) // 7"]
        )
        return Probe([f"return {result}"], np.dtype(ck.int64))

    def probe(self):
        kinds = [self.stored, self.bisected, self.met, self.compared, self.chosen, self.on_host]
        return self.choices(kinds, [4, 1, 2, 5, 2, 1])[0]()


def _source(probes, dtypes):
    parameters = "i, x, f, y, h, n, t, m"
    lines = []
    for number, probe in enumerate(probes):
        lines += ["@func", f"def probe{number}({parameters}):", *(f"    {line}" for line in probe.lines)]
    lines += [
        f"def kernel(xs, fs, ys, {', '.join(map(str, dtypes))}, h, n, t, m):",
        "    i = ck.global_id(0)",
    ]
    lines += ["    x, f, y = xs[i], fs[i], ys[i]"]
    lines += [f"    {probe.dtype}[{at}, i] = probe{at}({parameters})" for at, probe in enumerate(probes)]
    return "\n".join(lines) + "\n"


def _in_python(source, number, probe):
    def cautious(a, b):
        if abs(a - b) <= 10 * probe.error * abs(b):
            raise Unspecified
        return a < b

    conversions = type("Conversions", (), {str(each): int for each in INTEGERS})
    return define(source, func=lambda f: f, below=cautious, ck=conversions)[f"probe{number}"]


def check(seed, device):
    """A description of the first wrong result among the seed's probes, or None."""
    generator = Generator(seed)
    generator.prepare()
    probes = [generator.probe() for _ in range(PROBES)]
    outputs = {probe.dtype: np.zeros((PROBES, ITEMS), probe.dtype) for probe in probes}
    source, arrays = _source(probes, outputs), (generator.x, generator.f, generator.y)
    kernel = ck.kernel(define(source, func=ck.func, below=below)["kernel"])
    kernel.over(ITEMS, device=device)(*arrays, *outputs.values(), **generator.scalars)
    for number, probe in enumerate(probes):
        function = _in_python(source, number, probe)
        for item in range(ITEMS):
            given = item, generator.x[item].item(), float(generator.f[item]), float(generator.y[item])
            try:
                expected = function(*given, **generator.scalars)
            except Unspecified:
                continue
            got = outputs[probe.dtype][number, item]
            if probe.error:
                allowed = (probe.error + float(ml_dtypes.finfo(probe.dtype).eps)) * abs(expected)
                agrees = abs(float(got) - expected) <= allowed
            else:
                agrees = int(got) == expected
            if not agrees:
                inputs = f"{given}, {generator.scalars}, x in {generator.integer}, y in {generator.y.dtype}"
                return "\n".join([f"{got!r}, not {expected!r}, for {inputs}", *probe.lines])
    return None
