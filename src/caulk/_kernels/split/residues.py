"""float64 from exact products of integers, modulo several numbers.

A line is scaled until its norm is just under 2 ** `BITS`, and rounded to integers. So no element of the
product reaches the square of that, and the Chinese remainder theorem recovers it exactly. It is rounded once.
Only integers of up to 64 bits and float32 are used.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy import float32, float64, int32, int64, uint8, uint32, uint64

from caulk._integers import power_of_two_above, round_up
from caulk._kernels.arithmetic import Divisor
from caulk._kernels.matmul.planner import multiply, ranked_plans
from caulk._kernels.matmul.problem import Operand, Problem
from caulk._kernels.matmul.reshaping import clocks_to_move
from caulk._kernels.matmul.sink import open_sink
from caulk._kernels.split.lines import padded_depth, power_of_two
from caulk._kernels.split.method import QUAD, Pieces
from caulk._lang.builtins.bits import bitcast, clz, instruction
from caulk._lang.builtins.memory import as_vectors, vector
from caulk._lang.builtins.position import global_id
from caulk._lang.builtins.python import unrolled
from caulk._lang.dtypes import FLOAT64, INT32, DType
from caulk._lang.source import func
from caulk._lang.values import Buffer, Const, Number
from caulk._runtime.array.array import Array
from caulk._runtime.launching.kernel import kernel
from caulk._runtime.layout import Layout, Sizes
from caulk._target import Feature, Target

BITS = 58
_LARGEST_MODULUS = 2047
_DIGIT = 20  # bits of a scaled element. Three digits, each times a residue, fit a word.
_LIMB = 16  # bits of a result. Each modulus adds one limb times a residue, and the sum fits a word.
_LIMBS = 128 // _LIMB
_FULLEST = 0.47  # of the moduli's product, that a result may reach: the quotient is found in float32
_NORM_MARGIN = 1.01  # for the rounding of a sum of squares in float32


@dataclass(frozen=True)
class Residues:
    moduli: tuple[int, ...]
    carrier: DType  # int8, or int32 for plain arithmetic

    dtype = FLOAT64
    least_exponent = -1022

    @staticmethod
    def suiting(depth: int, target: Target) -> "Residues":
        has_bytes = target._multiplies_in_hardware("int8") or Feature.BYTE_DOT_PRODUCT in target.features
        # So that a sum of products of residues, which have signs, stays a modulus short of overflowing.
        largest = 2 * math.isqrt((2**31 - _LARGEST_MODULUS) // power_of_two_above(depth)) + 1
        if has_bytes and {Feature.INT8, Feature.STORAGE8} <= target.features:
            return Residues(_coprime(min(largest, 256)), np.dtype(np.int8))
        return Residues(_coprime(min(largest, _LARGEST_MODULUS)), INT32)

    @property
    def run(self) -> int:
        """Words are for small GPUs, which have no registers for several elements' residues."""
        return 1 if self.carrier == INT32 else 16

    @property
    def plane_count(self) -> int:
        return len(self.moduli)

    @property
    def result_bytes(self) -> int:
        return len(self.moduli) * self.carrier.itemsize

    def plane_depth(self, depth: int) -> int:
        return padded_depth(depth, self.run)

    def _layout(self, shape: Sizes, is_right: bool) -> Layout:
        """Bytes are multiplied along the depth, and words across the columns."""
        if is_right and self.carrier == INT32:
            return Layout.packed((*shape[:-2], shape[-1], shape[-2])).swapped()
        return Layout.packed(shape)

    def new_planes(self, like: Array, shape: Sizes, is_right: bool) -> Array:
        return like.device.empty(shape, self.carrier)._view(self._layout(shape, is_right))

    def samples(self, depth: int) -> int:
        return min(depth, 256)

    def tolerance(self, depth: int) -> float:
        return depth / 2

    @func
    def scaling(self, exponent: Number, least: Number, squares: Number, depth: Number) -> Any:
        """The scale is the exponent of the integers' unit."""
        unit = (bitcast(math.sqrt(squares) * _NORM_MARGIN, int32) >> 23) - 126 - BITS
        return power_of_two(unit - 1), float32(exponent + unit)

    @func
    def store(self, planes: Buffer, place: Any, run: Number, values: Any, scale: Number) -> None:
        digits = tuple(_digits(x, int32(scale)) for x in values)
        for plane, modulus in enumerate(self.moduli):
            residues = tuple(_residue(each, modulus) for each in digits)
            if self.run == 1:
                planes[(plane, *place, run)] = residues[0]
            else:
                words = tuple(_as_word(residues[at : at + 4]) for at in range(0, self.run, 4))
                as_vectors(planes, uint32, 4)[(plane, *place, run)] = vector(*words)

    def clocks(self, problem: Problem, target: Target) -> float:
        *batch, rows, columns = problem.out.layout.shape
        count, depth = len(self.moduli) * math.prod(batch), self.plane_depth(problem.depth)
        rows, columns = round_up(rows, QUAD), round_up(columns, QUAD)
        a, b = self._layout((count, rows, depth), False), self._layout((count, columns, depth), True)
        out = Operand(self.carrier, Layout.packed((count, rows, columns)))
        narrow = Problem(Operand(self.carrier, a), Operand(self.carrier, b.swapped()), out, INT32)
        moved = 2 * (self.result_bytes + 8) * math.prod(problem.out.layout.shape)
        return ranked_plans(narrow, target)[0].clocks(narrow, target) + clocks_to_move(moved, target)

    def multiply(self, a: Pieces, b: Pieces, out: Array, epilogue: Any, operands: Any) -> None:
        (matrices, rows), columns, target = a.scales.shape, b.scales.shape[1], out.device.target
        left, right = (each.planes.reshape(-1, *each.planes.shape[2:]) for each in (a, b))
        remainders = out.device.empty((len(left), rows, columns), self.carrier)
        multiply(left, right.mT, remainders, INT32, _Reduced(self.moduli), Divisor.of(matrices * rows))
        lanes = QUAD if target._policy.has_many_registers else 1
        recombine.over((matrices, out.shape[-2], columns // lanes))(
            remainders.reshape(-1, matrices, rows, columns),
            (a.scales, b.scales),
            out,
            operands,
            self.moduli,
            (lanes, Operand.of(out).store_lanes(target, min(lanes, 2))),
            epilogue,
        )


@cache
def _coprime(largest: int) -> tuple[int, ...]:
    moduli: list[int] = []
    for modulus in range(largest, 1, -1):
        if math.gcd(modulus, math.prod(moduli)) == 1:
            moduli.append(modulus)
        if math.prod(moduli) * _FULLEST > 4**BITS:
            return tuple(moduli)
    raise ValueError(f"the numbers up to {largest} have too small a common multiple")


@func
def _digits(x: Number, unit: Number) -> Any:
    """Of x / 2 ** unit, rounded to an integer. The last has the sign."""
    bits = bitcast(x, uint64)
    field = int32(bits >> 52) & 0x7FF
    significand = (bits << 11 | uint64(1 << 63)) >> 1
    dropped = uint32(min(unit - field + 1023 + 62, 64) if field else 64)
    # Ties are common where few bits are dropped, so they go to even: rounding them up would bias a sum.
    size = int64(significand + (uint64(1) << dropped - 1) - 1 + (significand >> dropped & 1) >> dropped)
    whole, mask = -size if bits >> 63 else size, (1 << _DIGIT) - 1
    return uint32(whole) & mask, uint32(whole >> _DIGIT) & mask, uint32(whole >> 2 * _DIGIT)


@func
def _residue(digits: Any, modulus: int) -> Number:
    """The one nearest to zero."""
    lift = modulus // 2 + (modulus << BITS - 2 * _DIGIT)  # which outweighs a negative last digit
    total = sum(digit * ((1 << _DIGIT * at) % modulus) for at, digit in enumerate(digits)) + lift
    return int32(total % modulus) - modulus // 2


@func
def _as_word(numbers: Any) -> Number:
    """Four int8s. With 128 added they have no signs, so they are joined by adding."""
    return uint32(sum(each + 128 << 8 * at for at, each in enumerate(numbers))) ^ 0x80808080


@dataclass(frozen=True)
class _Reduced:
    """The epilogue that leaves each plane's remainders, from 0 up."""

    moduli: tuple[int, ...]

    @func
    def apply_run(self, values: Any, height: Any, row: Number, column: Number, is_inside: Any = None) -> Any:
        plane, modulus, inverse = height.divide(row)[0], uint32(0), uint32(0)
        for at, each in enumerate(self.moduli):
            modulus = uint32(each) if plane == at else modulus
            inverse = uint32(2**32 // each) if plane == at else inverse
        lifted = tuple(uint32(each) + (inverse >> 1) * modulus for each in values)
        rests = tuple(x - instruction("MultiplyHigh", uint32, x, inverse) * modulus for x in lifted)
        return tuple(min(rest, rest - modulus) for rest in rests)  # the quotient may have been 1 short


def _limbs(number: int) -> tuple[int, ...]:
    return tuple(number >> _LIMB * at & (1 << _LIMB) - 1 for at in range(_LIMBS))


def _basis(moduli: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """For each modulus, the number that leaves 1 by it and 0 by the others."""
    whole = math.prod(moduli)
    return tuple(_limbs(whole // each * pow(whole // each, -1, each)) for each in moduli)


def _whole(moduli: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The moduli's product, and each limb's unit as a part of that."""
    whole = math.prod(moduli)
    return _limbs(whole), tuple(2 ** (_LIMB * at) / whole for at in range(_LIMBS))


@func
def _recovered(remainders: Any, moduli: Any) -> Any:
    """The high and low halves of the integer nearest to zero that has these remainders."""
    basis, (whole, parts) = _basis(moduli), _whole(moduli)
    sums = tuple(
        sum(int32(x) * limbs[at] for x, limbs in zip(remainders, basis, strict=True)) for at in range(_LIMBS)
    )
    quotient = int32(sum(float32(sums[at]) * parts[at] for at in range(_LIMBS - 3, _LIMBS)) + 0.5)
    carry = int32(0)
    limbs: Any = ()
    for at in unrolled(_LIMBS):
        total = sums[at] - quotient * whole[at] + carry
        carry, limbs = total >> _LIMB, (*limbs, uint32(total) & (1 << _LIMB) - 1)
    words = tuple(uint64(limbs[at] | limbs[at + 1] << _LIMB) for at in range(0, _LIMBS, 2))
    return words[3] << 32 | words[2], words[1] << 32 | words[0]


@func
def _rounded(high: Number, low: Number, unit: Number) -> Number:
    """The float64 nearest to a 128-bit integer times 2 ** unit, where that is zero or normal."""
    sign = high & uint64(1 << 63)
    high, low = (~high + uint64(low == 0), uint64(0) - low) if sign else (high, low)
    high, low, unit = (high, low, unit + 64) if high else (low, uint64(0), unit)
    zeros = uint32(clz(high))
    top = high << zeros | low >> 64 - zeros | uint64(low << zeros != 0)
    significand = (top >> 11) + ((top & 0x7FF) + (top >> 11 & 1) + 0x3FF >> 11)
    bits = (uint64(unit + 63 - int32(zeros) + 1022) << 52) + significand | sign
    return bitcast(bits if high else uint64(0), float64)


@kernel
def recombine(
    remainders: Buffer, scales: Any, out: Buffer, operands: Any, moduli: Const, lanes: Const, epilogue: Const
) -> None:
    """`lanes` are the columns that an item takes, and those that it can store at once."""
    matrix, row, run, count = global_id(0), global_id(1), global_id(2), lanes[0]
    runs = as_vectors(remainders, uint8 if remainders.dtype.itemsize == 1 else int32, count)
    loaded = tuple(runs[plane, matrix, row, run] for plane in range(len(moduli)))
    values = tuple(
        _rounded(
            *_recovered(tuple(each if count == 1 else each[lane] for each in loaded), moduli),
            int32(scales[0][matrix, row] + scales[1][matrix, run * count + lane]),
        )
        for lane in range(count)
    )
    open_sink(out, matrix, epilogue, operands, lanes[1]).write(row, run * count, values)
