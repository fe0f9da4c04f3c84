"""Python's operators for array classes, each passed to `_operate` under the Array API standard's name."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda self: self._operate(name, self)


def _binary(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._operate(name, self, other)


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._operate("update", self, name, other)


def _three_ways(name: str) -> tuple[Callable[[Any, Any], Any], ...]:
    return _binary(name), lambda self, other: self._operate(name, other, self), _in_place(name)


class Operators:
    __slots__ = ()
    __array_ufunc__ = None  # so that `numpy_array + array` comes here, rather than copying to the host

    __add__, __radd__, __iadd__ = _three_ways("add")
    __sub__, __rsub__, __isub__ = _three_ways("subtract")
    __mul__, __rmul__, __imul__ = _three_ways("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _three_ways("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _three_ways("floor_divide")
    __mod__, __rmod__, __imod__ = _three_ways("remainder")
    __pow__, __rpow__, __ipow__ = _three_ways("pow")
    __matmul__, __rmatmul__, __imatmul__ = _three_ways("matmul")
    __and__, __rand__, __iand__ = _three_ways("bitwise_and")
    __or__, __ror__, __ior__ = _three_ways("bitwise_or")
    __xor__, __rxor__, __ixor__ = _three_ways("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _three_ways("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _three_ways("bitwise_right_shift")
    __neg__, __pos__, __abs__, __invert__ = map(_unary, ("negative", "positive", "abs", "bitwise_invert"))
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__ = map(_binary, ("equal", "not_equal"))

    # Arithmetic is built on launches, which are built on arrays, so the layer that has it registers here.
    _operate: ClassVar[Callable[..., Any]]


def is_index_array(item: Any) -> bool:
    return isinstance(item, Operators | list) or (isinstance(item, np.ndarray) and item.ndim > 0)


def has_index_array(key: Any) -> bool:
    return any(map(is_index_array, key)) if isinstance(key, tuple) else is_index_array(key)
