"""Makes the kernel for a seed, runs it, and compares."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
from emulation_checks import flushes_float64
from support import define

import caulk as ck
from random_kernels import meaning
from random_kernels.statements import Statements, indented

ITEMS = 45  # no multiple of a subgroup's size


@ck.func
def choose(yes, condition, no):
    if condition:
        return yes
    return no


class Case(NamedTuple):
    source: str
    kernel: ck.Kernel
    scalar: int
    inputs: list[np.ndarray]
    expected: list[np.ndarray]
    tolerances: list[np.ndarray]
    items: list[int]  # those for which the interface allows only one path


def _make_case(seed):
    random = np.random.default_rng(seed)
    chosen = random.choice(len(meaning.DTYPES), random.integers(1, 4), replace=False)
    dtypes = [meaning.DTYPES[index] for index in chosen]
    with np.errstate(all="ignore"):
        generator = Statements(random, dtypes)
        body, scalar = generator.kernel_body(), int(random.integers(0, 100))
        inputs = [np.zeros((len(generator.tolerances[dtype]), ITEMS), dtype) for dtype in dtypes]
        for array in inputs:
            array[:2] = meaning.interesting_values(random, array.dtype, 2 * ITEMS).reshape(2, ITEMS)
        expected, items = {f"a_{each.dtype}": each.copy() for each in inputs}, []
        for item in range(ITEMS):
            try:
                body.run({**expected, "i": item, "n": scalar})
                items.append(item)
            except meaning.Unspecified:
                pass
    heading = [f"def random_{seed}(n, {', '.join(expected)}):", "    i = ck.global_id(0)"]
    heading += [f"    cells_{dtype} = ck.private(2, ck.{dtype})" for dtype in dtypes]
    source = "\n".join([*heading, *indented(body), ""])
    tolerances = [np.array(generator.tolerances[dtype])[:, None] for dtype in dtypes]
    return Case(source, _kernel(seed, source), scalar, inputs, list(expected.values()), tolerances, items)


def _kernel(seed, source):
    return ck.kernel(define(source, choose=choose)[f"random_{seed}"])


def _agree(got, expected, tolerance):
    same = got.view(f"u{got.itemsize}") == expected.view(f"u{got.itemsize}")
    if got.dtype not in meaning.FLOATS:
        return same
    limits, (got, expected) = (
        ml_dtypes.finfo(got.dtype),
        (each.astype(np.float64) for each in (got, expected)),
    )
    ulp = np.ldexp(1.0, np.frexp(np.maximum(abs(expected), float(limits.tiny)))[1] - limits.nmant - 1)
    is_near = (tolerance > 0) & np.isfinite(expected) & (abs(got - expected) <= tolerance * ulp)
    return same | is_near | np.isnan(got) & np.isnan(expected)


def check(seed, device):
    """What is wrong, if anything."""
    return count_and_check(seed, device)[1]


def count_and_check(seed, device):
    """The number of items compared, and a description of the first wrong result if there is one."""
    meaning.FLUSHED.set(meaning.FLOATS[: 4 if flushes_float64(device) else 3])
    case = _make_case(seed)
    try:
        return len(case.items), _disagreement(case, device)
    except ck.CaulkError as error:
        return 0, f"{error}\n{case.source}"


def _disagreement(case, device):
    arrays = [each.copy() for each in case.inputs]
    case.kernel.over(ITEMS, device=device)(case.scalar, *arrays)
    for got, expected, tolerance in zip(arrays, case.expected, case.tolerances, strict=True):
        with np.errstate(all="ignore"):
            wrong = np.argwhere(~_agree(got, expected, tolerance)[:, case.items])
        if len(wrong):
            row, item = wrong[0, 0], case.items[wrong[0, 1]]
            given = {f"a_{each.dtype}": each[:2, item].tolist() for each in case.inputs}
            return (
                f"a_{got.dtype}[{row}, {item}] is {got[row, item]!r}, not {expected[row, item]!r}, "
                f"for n = {case.scalar} and {given}\n{case.source}"
            )
    return None
