"""The element types of the language, and how they promote."""

from contextlib import suppress
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from caulk._errors import CompileError
from caulk._integers import round_up
from caulk._ir import types
from caulk._ir.nodes import Constant, integer

DType = np.dtype[Any]

BOOL = np.dtype(np.bool_)
INT8, INT16, INT32, INT64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)

_FLOATS: dict[DType, types.Type] = {
    FLOAT16: types.F16,
    BFLOAT16: types.BF16,
    FLOAT32: types.F32,
    FLOAT64: types.F64,
}
_INTEGERS = (INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64)
IR_TYPES: dict[DType, types.Type] = {
    BOOL: types.BOOL,
    **{dtype: types.Int(dtype.itemsize * 8) for dtype in _INTEGERS},
    **_FLOATS,
}
NUMBER_DTYPES = (*IR_TYPES, COMPLEX64, COMPLEX128)
_CANONICAL = {dtype: dtype for dtype in NUMBER_DTYPES}  # np.longlong equals int64 without being it


def as_dtype(given: Any) -> DType:
    """The supported dtype that `given` names, in native byte order."""
    try:
        dtype = np.dtype(given) if given is not None else None
    except (TypeError, ValueError):
        dtype = None
    if dtype is None:
        raise TypeError(f"{given!r} is not a dtype")
    found = _CANONICAL.get(dtype if dtype.isnative else dtype.newbyteorder("="))
    if dtype.names:
        raise TypeError(f"Caulk has no records here, only numbers; take a field, as in a[{dtype.names[0]!r}]")
    if found is None:
        raise TypeError(f"Caulk has no {dtype} type; it has {', '.join(map(str, NUMBER_DTYPES))}")
    return found


def as_element_dtype(given: Any) -> DType:
    """The same for an array's elements, which may be records. Those get aligned fields, if they lack them."""
    with suppress(TypeError, ValueError):
        given = given if given is None else np.dtype(given)
    if not getattr(given, "names", None):
        return as_dtype(given)
    fields = [(name, as_element_dtype(given[name].base), given[name].shape) for name in given.names]
    is_usable = all(given[name].base == base for name, base, _ in fields) and not any(
        offset % widest_number(field) or given.itemsize % widest_number(field)
        for field, offset, *_ in given.fields.values()
    )
    return given if is_usable else _padded(fields)


def _padded(fields: list[Any]) -> DType:
    """NumPy aligns a complex number only as its parts."""
    formats, offsets, end = [np.dtype((base, shape)) for _, base, shape in fields], [], 0
    for each in formats:
        offsets.append(round_up(end, widest_number(each)))
        end = offsets[-1] + each.itemsize
    size = round_up(end, max(map(widest_number, formats)))
    names = [name for name, *_ in fields]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def number_sizes(dtype: DType) -> set[int]:
    """The bytes of each kind of number in an element."""
    names = dtype.base.names
    return (
        {size for name in names for size in number_sizes(dtype.base[name])}
        if names
        else {dtype.base.itemsize}
    )


def widest_number(dtype: DType) -> int:
    return max(number_sizes(dtype))


def is_dtype(value: Any) -> bool:
    return isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic))


def is_float(dtype: DType) -> bool:
    return dtype in _FLOATS


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    return is_float(dtype) or is_complex(dtype)


def real_dtype(dtype: DType) -> DType:
    """That of a complex number's parts. Any other stays as it is."""
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}.get(dtype, dtype)


def complex_dtype(dtype: DType) -> DType:
    """The complex type that a number of this type promotes to."""
    return COMPLEX128 if real_dtype(dtype) == FLOAT64 else COMPLEX64


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_signed(dtype: DType) -> bool:
    return dtype.kind == "i"


@cache
def integer_range(dtype: DType) -> tuple[int, int]:
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)


def fits(dtype: DType, low: int, high: int) -> bool:
    least, most = integer_range(dtype)
    return least <= low and high <= most


def promote(a: DType, b: DType) -> DType:
    """NumPy's promotion, except that float64 never appears unasked."""
    if a == b or b == BOOL:
        return a
    if a == BOOL:
        return b
    if is_complex(a) or is_complex(b):
        return complex_dtype(promote(real_dtype(a), real_dtype(b)))
    if is_float(a) or is_float(b):
        return FLOAT64 if FLOAT64 in (a, b) else FLOAT32
    if UINT64 in (a, b) and (is_signed(a) or is_signed(b)):
        raise CompileError(
            f"no integer type holds both {a} and {b}", hint="Convert one with ck.int64(…) or ck.uint64(…)."
        )
    return as_dtype(np.promote_types(a, b))


def float_for(dtype: DType) -> DType:
    """The type of `/` and of `math` functions."""
    if is_float(dtype) or is_complex(dtype):
        return dtype
    return FLOAT64 if dtype.itemsize == 8 else FLOAT32


def at_least_32_bits(dtype: DType) -> DType:
    """A dtype that holds the same numbers, and is no narrower than a word."""
    return dtype if dtype.itemsize >= 4 else FLOAT32 if is_float(dtype) else INT32


def float_bits(value: float, dtype: DType) -> int:
    with np.errstate(over="ignore"):
        return int(np.array(float(value)).astype(dtype).view(f"u{dtype.itemsize}"))


def saturate(value: float, dtype: DType) -> int:
    """A float as an integer, the way kernels convert it."""
    least, most = integer_range(dtype)
    return 0 if value != value else int(min(max(value, least), most))


def constant(value: Any, dtype: DType) -> Constant:
    type = IR_TYPES[dtype]
    if dtype == BOOL:
        return Constant(type, int(bool(value)))
    if is_float(dtype):
        return Constant(type, float_bits(value, dtype))
    return integer(type, saturate(value, dtype) if isinstance(value, float) else int(value))


def constant_value(constant: Constant, dtype: DType) -> Any:
    """The Python number that a scalar constant holds."""
    number = np.array(constant.bits, f"u{dtype.itemsize}").view(dtype)
    return float(number) if is_float(dtype) else number.item()
