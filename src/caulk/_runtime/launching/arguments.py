"""Checks a launch's arguments, and describes them in the terms that a kernel is specialised on."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from caulk._lang import dtypes
from caulk._lang.annotations import annotated_dtype, annotated_elements, is_const, mismatch
from caulk._lang.constants import constant_key
from caulk._lang.dtypes import DType
from caulk._lang.records import fields_of, record_class
from caulk._lang.source import Func, Source
from caulk._lang.translate import ArrayParameter, ArrayType, ConstParameter, ScalarParameter
from caulk._lang.values import is_rebuildable, rebuild_tuple
from caulk._runtime.array.array import Array
from caulk._runtime.array.strided import Strided

_WIDENING = (bool, int, float, complex)  # each is taken where a later one is wanted


class Declared(NamedTuple):
    name: str
    is_const: bool
    dtype: DType | None
    python_type: type | None
    elements: type | None = None  # for an `ArrayOf`


class Signature:
    def __init__(self, source: Source) -> None:
        self._source = source
        self.declared = []
        for name, parameter in source.signature.parameters.items():
            if parameter.kind is inspect.Parameter.VAR_KEYWORD:
                raise TypeError(f"the kernel {source.name} cannot take **{name}")
            annotation = source.annotations.get(name)
            python_type = annotation if annotation in _WIDENING and isinstance(annotation, type) else None
            self.declared.append(
                Declared(
                    name,
                    is_const(annotation),
                    annotated_dtype(annotation),
                    python_type,
                    annotated_elements(annotation),
                )
            )
        kinds = {parameter.kind for parameter in source.signature.parameters.values()}
        is_plain = kinds <= {inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD}
        self.arity = len(self.declared) if is_plain else None  # so many positional arguments need no binding

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = self._source.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._source.name}(): {error}") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())


class Arguments:
    """`values` is flat; `parameters` has an entry for each declared parameter, and indexes it."""

    __slots__ = ("buffers", "has_host_arrays", "names", "parameters", "values")

    def __init__(self, signature: Signature, args: tuple[Any, ...]) -> None:
        self.values: list[Any] = []
        self.names: dict[int, str] = {}  # of the arrays among the values
        self.buffers: list[Any] = []  # the allocation of each slot, or the id of a NumPy array
        self.has_host_arrays = False
        self.parameters = tuple(
            [
                _constant(value, declared.name) if declared.is_const else self._describe(value, declared)
                for declared, value in zip(signature.declared, args, strict=True)
            ]
        )

    def _describe(self, value: Any, declared: Declared) -> Any:
        position = len(self.values)
        buffer: Any
        if declared.elements:
            dtype = (
                _supported(value.dtype, declared, dtypes.as_element_dtype)
                if isinstance(value, Array | np.ndarray)
                else None
            )
            if problem := mismatch(declared.elements, dtype):
                raise TypeError(f"{declared.name} {problem}")
        if isinstance(value, Array):
            buffer, array_type = value._allocation, value._type
        elif isinstance(value, np.ndarray):
            buffer = id(value)
            array_type = ArrayType(
                _supported(value.dtype, declared, dtypes.as_element_dtype), value.ndim, "packed", False
            )
            self.has_host_arrays = True
        elif isinstance(value, tuple):
            record = record_class(value)
            return ConstParameter(record, record), *[
                self._describe(item, declared) for item in fields_of(value)
            ]
        elif value is None:
            return ConstParameter(None, None)
        else:
            self.values.append(value)
            return _scalar(position, value, declared)
        is_number = array_type.layout == "number" and declared.python_type is not None
        is_number = is_number and _WIDENING.index(_python_type(array_type.dtype)) <= _WIDENING.index(
            declared.python_type
        )
        if (declared.python_type and not is_number) or (
            declared.dtype is not None and declared.dtype != array_type.dtype
        ):
            expected = declared.python_type.__name__ if declared.python_type else declared.dtype
            raise TypeError(f"{declared.name} must be {expected}, not an array of {array_type.dtype}")
        self.values.append(value)
        self.names[position] = declared.name
        if buffer not in self.buffers:
            self.buffers.append(buffer)
        return ArrayParameter(position, array_type, self.buffers.index(buffer))


def _supported(dtype: DType, declared: Declared, find: Callable[[DType], DType] = dtypes.as_dtype) -> DType:
    try:
        return find(dtype)
    except TypeError as error:
        raise TypeError(f"{declared.name}: {error}") from None


def _python_type(dtype: DType) -> type:
    if dtypes.is_complex(dtype):
        return complex
    return bool if dtype == dtypes.BOOL else float if dtypes.is_float(dtype) else int


def _scalar(position: int, value: Any, declared: Declared) -> ScalarParameter:
    name, _, expected, expected_python, _ = declared
    dtype: DType | None = None
    if isinstance(value, np.generic):
        dtype = _supported(value.dtype, declared)
        given = _python_type(dtype)
    elif isinstance(value, int | float | complex):
        given = next(each for each in _WIDENING if isinstance(value, each))
    else:
        hint = "; annotate it ck.Const" if isinstance(value, Func) or dtypes.is_dtype(value) else ""
        if isinstance(value, Strided):  # a stand-in, from a trace
            hint = "; if the launch function of ops.call encloses it, make it one of the inputs"
        elif hasattr(value, "__dlpack__"):
            hint = '; convert it with ck.from_dlpack, or move a PyTorch tensor with .to("caulk")'
        raise TypeError(f"{name} must be an array or a number, not {type(value).__name__}{hint}")
    wanted = expected_python or (given if expected is None else _python_type(expected))
    if _WIDENING.index(given) > _WIDENING.index(wanted) or (
        expected is not None and dtype is not None and dtype != expected
    ):
        raise TypeError(
            f"{name} must be {wanted.__name__ if expected is None else expected}, not {type(value).__name__}"
        )
    if expected is not None and wanted is int and not dtypes.fits(expected, int(value), int(value)):
        raise ValueError(f"{name} is {value:,}, which does not fit in {expected}")
    return ScalarParameter(
        position, None if expected_python else dtype if expected is None else expected, wanted
    )


def _constant(value: Any, name: str) -> ConstParameter:
    value = _canonical(value, name)
    key = constant_key(value)
    try:
        hash(key)
    except TypeError as error:
        raise TypeError(f"{name} is a ck.Const, so no part of it may be mutable: {error}") from None
    return ConstParameter(value, key)


def _canonical(value: Any, name: str) -> Any:
    if is_rebuildable(value):
        return rebuild_tuple(value, [_canonical(item, name) for item in fields_of(value)])
    if isinstance(value, Array) or type(value).__hash__ is None:
        raise TypeError(
            f"{name} is a ck.Const: a number, tuple, dtype or @ck.func, not {type(value).__name__}"
        )
    return dtypes.as_dtype(value) if dtypes.is_dtype(value) else value
