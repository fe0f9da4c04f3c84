"""Fits the math library's polynomials and splits its constants. Run it with no arguments; it needs mpmath."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp

OUTPUT = Path(__file__).parent.parent / "src/caulk/_lower/routines/elementary/tables.py"
PRECISIONS = {32: 24, 64: 53}
mp.mp.prec = 400


class Fit(NamedTuple):
    """`weight` turns an error in the polynomial into a relative error in the function that uses it."""

    name: str
    meaning: str
    exact: Callable[[Any], Any]
    interval: tuple[Any, Any]
    weight: Callable[[Any], Any]


def rounded(x: Any, bits: int) -> Any:
    with mp.workprec(bits):
        return +x


def fit(problem: Fit, precision: int) -> list[Any]:
    """The fewest coefficients that err by under a quarter of an ulp.

    Least squares at Chebyshev's nodes is within a small factor of the minimax fit.
    """
    start, end = map(mp.mpf, problem.interval)
    nodes = [(start + end) / 2 + (end - start) / 2 * mp.cospi((i + 0.5) / mp.mpf(64)) for i in range(64)]
    weights = [abs(problem.weight(x)) for x in nodes]
    wanted = mp.matrix([problem.exact(x) * weight for x, weight in zip(nodes, weights, strict=True)])
    for terms in count(precision // 10):
        powers = mp.matrix([[w * x**n for n in range(terms)] for x, w in zip(nodes, weights, strict=True)])
        found = mp.lu_solve(powers, wanted)
        if mp.norm(powers * found - wanted, mp.inf) < mp.ldexp(1, -precision - 2):
            return [rounded(each, precision) for each in found]
    raise AssertionError


def odd(name: str, function: Callable[[Any], Any], end: Any) -> Fit:
    return Fit(
        name.upper(),
        f"{name}(x) = x + x³·P(x²), for |x| ≤ {float(end):.3g}",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        (0, end**2),
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
    )


def even(name: str, function: Callable[[Any], Any], end: Any) -> Fit:
    return Fit(
        name.upper(),
        f"{name}(x) = 1 + x²·P(x²), for |x| ≤ {float(end):.3g}",
        lambda z: (function(mp.sqrt(z)) - 1) / z,
        (0, end**2),
        lambda z: 2 * z / function(mp.sqrt(z)),
    )


def scaled_erfc(t: Any) -> Any:
    x = 3 * (1 + t) / (1 - t)
    return (x + 0.5) * mp.exp(x * x) * mp.erfc(x) - 0.625


def fits(width: int) -> Iterator[Fit]:
    precision = PRECISIONS[width]
    yield Fit(
        "EXP",
        "exp(r) = 1 + r + r²·P(r), for |r| ≤ 0.347",
        lambda r: (mp.expm1(r) - r) / r**2,
        (-0.347, 0.347),
        lambda r: r,
    )
    yield Fit(
        "EXP2",
        "exp2(r) = 1 + r·P(r), for |r| ≤ 0.5",
        lambda r: (2**r - 1) / r,
        (-0.5, 0.5),
        lambda r: r / 2**r,
    )
    yield Fit(
        "LOG",
        "2·atanh(s) = 2s + s³·P(s²), for |s| ≤ 0.172",
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
        (0, 0.172**2),
        lambda z: z / 2,
    )
    yield Fit(
        "WIDE_LOG",
        "2·atanh(s) = 2s + 2s³/3 + s⁵·P(s²), for |s| ≤ 0.172, with bits to spare for pow",
        lambda z: ((2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z - mp.mpf(2) / 3) / z,
        (0, 0.172**2),
        lambda z: z * z * 2**11,
    )
    yield odd("sin", mp.sin, 0.787)
    yield even("cos", mp.cos, 0.787)
    yield odd("asin", mp.asin, 0.5)
    yield odd("atan", mp.atan, 1)
    yield odd("sinh", mp.sinh, 1)
    yield even("cosh", mp.cosh, 1)
    yield odd("tanh", mp.tanh, 1)
    yield Fit(
        "ERF",
        "erf(x) = x·P(x²), for |x| ≤ 1",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z),
        (0, 1),
        lambda z: 1,
    )
    yield Fit(
        "ERF_TAIL",
        "erf(x) = 1 − exp2(P(x − 1)), from 1 to 4 in float32 and to 6 in float64",
        lambda t: mp.log(mp.erfc(t + 1), 2),
        (0, 3 if width == 32 else 5),
        lambda t: max(mp.erfc(t + 1), mp.ldexp(1, 8 - precision)),
    )
    end = mp.mpf(11 if width == 32 else 28)
    yield Fit(
        "ERFC",
        "erfc(x) = exp(−x²)·(5/8 + P((x − 3)/(x + 3)))/(x + 1/2), from 1/4 until it underflows",
        scaled_erfc,
        (mp.mpf(-11) / 13, (end - 3) / (end + 3)),
        lambda t: 1.6,
    )


def pieces(x: Any, places: list[int], precision: int) -> list[Any]:
    """Numbers that sum to `x`: one that ends at each of the binary `places`, and then the rest."""
    found = []
    for place in places:
        found.append(mp.ldexp(mp.nint(mp.ldexp(x - sum(found), place)), -place))
    return [*found, rounded(x - sum(found), precision)]


def tables(width: int) -> Iterator[tuple[str, str, list[Any]]]:
    precision = PRECISIONS[width]
    for problem in fits(width):
        yield problem.name, problem.meaning, fit(problem, precision)
    spare, half = [precision - (8 if width == 32 else 11)], precision // 2
    yield "LN_2", "The first piece times any exponent is exact", pieces(mp.ln(2), spare, precision)
    yield "LOG10_2", "The first piece times any exponent is exact", pieces(mp.log10(2), spare, precision)
    yield "TWO_THIRDS", "A head and a tail", pieces(mp.mpf(2) / 3, [precision], precision)
    yield "HALF_PI", "A head and a tail", pieces(mp.pi / 2, [precision - 1], precision)
    yield (
        "HALF_PI_PIECES",
        "Each piece but the last has at most half the format's bits",
        pieces(mp.pi / 2, [half * n - 1 for n in (1, 2, 3, 4)], precision),
    )


def two_over_pi(words: int) -> list[str]:
    with mp.workprec(32 * words + 64):
        bits = int(mp.ldexp(2 / mp.pi, 32 * words))
    return [f"0x{bits >> 32 * place & 0xFFFFFFFF:08X}" for place in reversed(range(words))]


def rows(items: list[str], each: int, indent: str) -> str:
    return "".join(f"{indent}{', '.join(items[at : at + each])},\n" for at in range(0, len(items), each))


def main() -> None:
    text = "# Generated by tools/generate_math_tables.py. Do not edit.\n"
    text += '"""Coefficients, lowest power first, and constants in pieces, by the width of the float."""\n\n'
    text += "Table = dict[int, tuple[float, ...]]\n\n# fmt: off\n"
    for (name, meaning, single), (_, _, double) in zip(tables(32), tables(64), strict=True):
        text += f"# {meaning}.\n{name}: Table = {{\n"
        for width, numbers in ((32, single), (64, double)):
            text += f"    {width}: (\n{rows([repr(float(each)) for each in numbers], 4, ' ' * 8)}    ),\n"
        text += "}\n"
    text += f"# The binary places of 2/π.\nTWO_OVER_PI = (\n{rows(two_over_pi(37), 8, ' ' * 4)})\n# fmt: on\n"
    OUTPUT.write_text(text, encoding="utf-8")
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", OUTPUT], check=True)


if __name__ == "__main__":
    main()
