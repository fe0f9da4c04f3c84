"""Conversions between element types, the coded ones included."""

from functools import cache

import numpy as np
from numpy import float32, int32

from caulk._graph.builder import Tensor, ops
from caulk._lang import dtypes
from caulk._lang.builtins.bits import bitcast
from caulk._lang.dtypes import BOOL, FLOAT32, INT32, UINT8, DType
from caulk._lang.source import func
from caulk._lang.values import Number
from caulk.onnx._operators.registry import Call, chosen, operator
from caulk.onnx._values import (
    Coded,
    Host,
    Value,
    element_dtype,
    is_coded,
    is_coded_integer,
    limits_of,
    on_host,
)

_ONE = 0x3F800000  # the bits of float32's 1


@operator("Cast", "CastLike")
def cast(
    call: Call, x: Value, like: Value, *, to: int = 0, saturate: int = 1, round_mode: str = "up"
) -> Value:
    dtype = element_dtype(to) if like is None else like.dtype
    if dtype == x.dtype:
        return x
    if is_coded(dtype):
        return encoded(decoded(call, x), dtype, bool(saturate), round_mode)
    if not on_host(x):
        return ops.astype(decoded(call, x), dtype)
    with np.errstate(all="ignore"):
        return x.astype(dtype)


@func
def _read_as(x: Number, example: Number) -> Number:
    return bitcast(x, example.dtype)


@operator("BitCast")
def reinterpret(call: Call, x: Value, *, to: int) -> Value:
    dtype = element_dtype(to)
    if _bits(dtype) != _bits(x.dtype):
        raise ValueError(f"{dtype} has another size")
    source = call.tensor(x.bytes if isinstance(x, Coded) else x)
    if is_coded(dtype):
        return Coded(read_bits(source, UINT8), dtype)
    return read_bits(source, dtype)


def _bits(dtype: DType) -> int:
    if not is_coded(dtype):
        return 8 * dtype.itemsize
    return int(limits_of(dtype).bits)


def read_bits(x: Tensor, dtype: DType) -> Tensor:
    if BOOL in (x.dtype, dtype):
        return ops.astype(x, dtype)
    return ops.map_elements(_read_as, dtype, x, ops.full((), 0, dtype))


@cache
def _meanings(dtype: DType) -> Host:
    return np.arange(256, dtype=np.uint8).view(dtype).astype(INT32 if is_coded_integer(dtype) else FLOAT32)


def decoded(call: Call, x: Value) -> Tensor:
    """A coded tensor as int32 or float32; any other as it is."""
    if not isinstance(x, Coded):
        return call.tensor(x)
    return ops.take(call.tensor(_meanings(x.dtype)), call.tensor(x.bytes), 0)


def encoded(x: Tensor, dtype: DType, saturate: bool, round_mode: str = "up") -> Coded:
    if is_coded_integer(dtype):
        whole, limits = ops.astype(x, INT32), limits_of(dtype)
        if dtypes.is_float(x.dtype):  # ONNX leaves a float out of range undefined, and its reference gives 0
            whole = ops.where((whole >= int(limits.min)) & (whole <= int(limits.max)), whole, 0)
        codes = whole & (1 << _bits(dtype)) - 1
    elif limits_of(dtype).nmant:
        codes = _float_codes(ops.astype(x, FLOAT32), dtype, saturate)
    else:
        codes = _exponent_codes(ops.astype(x, FLOAT32), saturate, round_mode)
    return Coded(ops.astype(codes, UINT8), dtype)


@func
def _magnitude_code(x: Number, fraction_bits: Number, least_exponent: Number) -> Number:
    """Rounding up to the next power of two carries into the exponent's field, as it should."""
    exponent = min(max((bitcast(abs(x), int32) - _ONE) >> 23, least_exponent), 64)
    scale = bitcast(_ONE + ((fraction_bits - exponent) << 23), float32)
    return ((exponent - least_exponent) << fraction_bits) + int32(round(min(abs(x) * scale, 256.0)))


def _float_codes(x: Tensor, dtype: DType, saturate: bool) -> Tensor:
    def code_of(number: float) -> int:
        with np.errstate(all="ignore"):
            return int(np.array(number, np.float32).astype(dtype).view(np.uint8))

    limits, sign = limits_of(dtype), 1 << _bits(dtype) - 1
    largest = code_of(float(limits.max))
    form = (ops.full((), n, INT32) for n in (limits.nmant, limits.minexp))
    codes = ops.map_elements(_magnitude_code, INT32, x, *form)
    codes = ops.where(codes > largest, largest if saturate else code_of(np.inf), codes)
    is_negative = ops.apply("signbit", x) if code_of(-0.0) else (x < 0) & (codes > 0)
    return ops.where(ops.apply("isnan", x), code_of(np.nan), ops.where(is_negative, codes | sign, codes))


def _exponent_codes(x: Tensor, saturate: bool, round_mode: str) -> Tensor:
    """For float8_e8m0, which is float32's exponent field alone."""
    bits = read_bits(x, INT32) & 0x7FFFFFFF
    codes = (bits + chosen(round_mode, up=0x7FFFFF, nearest=0x400000, down=0)) >> 23
    codes = ops.apply("minimum", codes, 254) if saturate else ops.where(bits < 0x400000, 255, codes)
    return ops.where(ops.apply("isnan", x), 255, codes)
