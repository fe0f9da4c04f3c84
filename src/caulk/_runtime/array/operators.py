"""Python's operators for array classes, each passed to `_operate` under the Array API standard's name."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

_Self = TypeVar("_Self", bound="Operators")
_OPERATOR_UFUNCS = {
    getattr(np, name): name
    for name in """add subtract multiply divide floor_divide remainder pow matmul bitwise_and bitwise_or
        bitwise_xor bitwise_left_shift bitwise_right_shift less less_equal greater greater_equal equal
        not_equal""".split()  # noqa: SIM905
}


def _unary(name: str) -> Callable[[_Self], _Self]:
    return lambda self: self._operate(name, self)


def _binary(name: str) -> Callable[[_Self, "ArrayLike"], _Self]:
    return lambda self, other: self._operate(name, self, other)


def _reflected(name: str) -> Callable[[_Self, "ArrayLike"], _Self]:
    return lambda self, other: self._operate(name, other, self)


def _in_place(name: str) -> Callable[[_Self, "ArrayLike"], _Self]:
    return lambda self, other: self._operate("update", self, name, other)


class Operators:
    __slots__ = ()

    __add__, __radd__, __iadd__ = _binary("add"), _reflected("add"), _in_place("add")
    __sub__, __rsub__, __isub__ = _binary("subtract"), _reflected("subtract"), _in_place("subtract")
    __mul__, __rmul__, __imul__ = _binary("multiply"), _reflected("multiply"), _in_place("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _binary("divide"), _reflected("divide"), _in_place("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __ifloordiv__ = _in_place("floor_divide")
    __mod__, __rmod__, __imod__ = _binary("remainder"), _reflected("remainder"), _in_place("remainder")
    __pow__, __rpow__, __ipow__ = _binary("pow"), _reflected("pow"), _in_place("pow")
    __matmul__, __rmatmul__, __imatmul__ = _binary("matmul"), _reflected("matmul"), _in_place("matmul")
    __and__, __rand__, __iand__ = _binary("bitwise_and"), _reflected("bitwise_and"), _in_place("bitwise_and")
    __or__, __ror__, __ior__ = _binary("bitwise_or"), _reflected("bitwise_or"), _in_place("bitwise_or")
    __xor__, __rxor__, __ixor__ = _binary("bitwise_xor"), _reflected("bitwise_xor"), _in_place("bitwise_xor")
    __lshift__, __rlshift__ = _binary("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __ilshift__ = _in_place("bitwise_left_shift")
    __rshift__, __rrshift__ = _binary("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __irshift__ = _in_place("bitwise_right_shift")
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("bitwise_invert")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]

    def __divmod__(self: _Self, other: "ArrayLike") -> tuple[_Self, _Self]:
        return self // other, self % other

    def __rdivmod__(self: _Self, other: "ArrayLike") -> tuple[_Self, _Self]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    # Arithmetic is built on launches, which are built on arrays, so the layer that has it registers here.
    _operate: ClassVar[Callable[..., Any]]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """`numpy_array + array` comes this way, and is done on the device."""
        left, name = inputs[0], _OPERATOR_UFUNCS.get(ufunc)
        if name and method == "__call__" and not options and isinstance(left, np.ndarray | np.generic):
            return self._operate(name, left if left.ndim else np.asarray(left)[()], self)
        return self._apply_ufunc(ufunc, method, inputs, options)

    def _apply_ufunc(self, ufunc: np.ufunc, method: str, inputs: Any, options: Mapping[str, Any]) -> Any:
        raise TypeError(
            f"inside ck.jit or ck.grad an array has no values for np.{ufunc.__name__}; use caulk.ops"
        )


ArrayLike = Operators | NDArray[Any] | np.generic | int | float | complex | list[Any] | tuple[Any, ...]
_INDEX_ARRAYS = Operators, list, tuple, range, bool, np.bool


def is_index_array(item: Any) -> bool:
    if isinstance(item, np.ndarray):
        return item.ndim > 0 or item.dtype == bool
    return isinstance(item, _INDEX_ARRAYS)


def has_index_array(key: Any) -> bool:
    return any(map(is_index_array, key)) if isinstance(key, tuple) else is_index_array(key)
