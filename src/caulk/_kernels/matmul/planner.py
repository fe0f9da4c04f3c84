"""Chooses how to multiply: by estimate, unless the tuner has measured the problem."""

from functools import lru_cache
from typing import Any

from caulk._kernels.matmul.candidates import candidate_plans
from caulk._kernels.matmul.packed import PackedMatrix, Packing
from caulk._kernels.matmul.problem import Operand, Plan, Problem
from caulk._kernels.matmul.sink import Plain
from caulk._lang.dtypes import DType
from caulk._runtime.array.array import Array
from caulk._runtime.launching import tuner
from caulk._runtime.layout import Layout
from caulk._target import Target

_MOST_TUNED = 12


def multiply(
    a: Array,
    b: Array | PackedMatrix,
    out: Array,
    accumulator: DType,
    epilogue: Any = None,
    operands: Any = (),
    precision: str | None = None,
    packing: Packing | None = None,
) -> None:
    """`out` overlaps neither factor nor the epilogue's `operands`."""
    if isinstance(b, PackedMatrix):
        right = Operand(a.dtype, Layout.packed((out.shape[-1], a.shape[-1])).swapped())
    else:
        right = Operand.of(b)
    problem = Problem(Operand.of(a), right, Operand.of(out), accumulator, precision, packing)

    def attempt(plan: Plan) -> None:
        plan.launch(a, b, out, Plain(), ())

    plan = tuner.choose(out.device, problem, ranked_plans(problem, out.device.target), attempt, (out,))
    plan.launch(a, b, out, epilogue or Plain(), operands)


@lru_cache(maxsize=1024)
def ranked_plans(problem: Problem, target: Target) -> list[Plan]:
    plans = sorted(candidate_plans(problem, target), key=lambda plan: plan.clocks(problem, target))
    return plans[:_MOST_TUNED]
