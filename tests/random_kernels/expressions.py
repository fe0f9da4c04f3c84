"""Random expressions: the text for a kernel, and a function that evaluates it for one item."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from random_kernels import meaning
from random_kernels.meaning import BOOL, FLOAT64, FLOATS, INTEGERS

_ON_BOOLS = {"{} & {}": np.bitwise_and, "{} | {}": np.bitwise_or, "{} ^ {}": np.bitwise_xor}
_ON_NUMBERS = {
    "{} + {}": np.add,
    "{} - {}": np.subtract,
    "{} % {}": np.remainder,
    "min({}, {})": np.minimum,
    "max({}, {})": np.maximum,
}
_ON_INTEGERS = {
    **_ON_BOOLS,
    **_ON_NUMBERS,
    "{} * {}": np.multiply,
    "{} // {}": np.floor_divide,
    "{} << {}": np.left_shift,
    "{} >> {}": np.right_shift,
}
_UNARY_ON_INTEGERS = {"-{}": np.negative, "~{}": np.invert, "abs({})": np.abs, "{} ** 3": lambda x: x * x * x}
_UNARY_ON_FLOATS = {
    "-{}": np.negative,
    "abs({})": np.abs,
    "math.floor({})": np.floor,
    "math.ceil({})": np.ceil,
    "math.trunc({})": np.trunc,
    "round({})": np.rint,
}
_COMPARISONS = {
    "{} == {}": operator.eq,
    "{} != {}": operator.ne,
    "{} < {}": operator.lt,
    "{} <= {}": operator.le,
    "{} > {}": operator.gt,
    "{} >= {}": operator.ge,
}
_ON_PYTHON_INTS = {
    "{} + {}": operator.add,
    "{} - {}": operator.sub,
    "{} * {}": operator.mul,
    "{} ^ {}": operator.xor,
    "{} & {}": operator.and_,
    "{} // {}": lambda a, b: a // b if b else 0,
    "{} % {}": lambda a, b: a % b if b else 0,
    "max({}, {})": max,
}
_BIT_COUNTS = {
    "ck.popcount({})": lambda x: meaning.unsigned_bits(x).bit_count(),
    "ck.clz({})": lambda x: 8 * x.itemsize - meaning.unsigned_bits(x).bit_length(),
}
# Each with the ulp that it may be from the nearest float to the true result.
_ROUNDED = {
    "{} * {}": (np.multiply, 0),
    "{} / {}": (np.divide, 3),
    "math.sqrt({})": (np.sqrt, 3),
    "{} // {}": (np.floor_divide, 4),
}
_ELEMENTARY = {
    **{f"math.{name}({{}})": (getattr(np, name), 4) for name in ("exp", "log", "sin", "cos", "tanh")},
    "math.erf({})": (math.erf, 4),
    "{} ** {}": (np.power, 4),
}


class Expression(NamedTuple):
    text: str
    evaluate: Callable  # of the item's names


def combined(template, function, *operands):
    text = template.format(*(each.text for each in operands))
    return Expression(f"({text})", lambda names: function(*(each.evaluate(names) for each in operands)))


def named(name):
    return Expression(name, operator.itemgetter(name))


def literal(value):
    return Expression(f"({value!r})" if value < 0 else repr(value), lambda names: value)


def converted(operand, dtype):
    return combined(f"ck.{dtype}({{}})", lambda value: meaning.convert(value, dtype), operand)


class Expressions:
    """Each dtype has an array `a_DTYPE` whose first two rows are inputs."""

    def __init__(self, random, dtypes):
        self.random, self.dtypes = random, dtypes
        self.variables = {}  # the dtype of each name in scope
        self.counters = ["n"]  # Python ints below 100

    def pick(self, choices):
        return list(choices)[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def of(self, dtype, depth):
        if depth <= 0:
            return self._leaf(dtype)
        if dtype == BOOL:
            forms = [self._comparison] * 4 + [self._logical, self._binary, self._conversion]
        else:
            forms = [self._binary] * 6 + [self._unary, self._conversion, self._conversion, self._choice]
            forms += [self._bits, self._product if dtype in FLOATS else self._python_arithmetic]
        return self.pick(forms)(dtype, depth - 1)

    def rounded(self, dtype):
        """An operation whose result only goes to memory, and its tolerance."""
        table = _ELEMENTARY if self.chance(0.25) else _ROUNDED
        template, (function, ulp) = self.pick(table.items())
        operands = [self.of(dtype, 1) for _ in range(template.count("{}"))]
        evaluate = meaning.precisely if table is _ELEMENTARY else meaning.apply
        is_exact = dtype == FLOAT64 and table is _ROUNDED
        return combined(
            template, lambda *xs: evaluate(function, dtype, *xs), *operands
        ), 0 if is_exact else ulp

    def _leaf(self, dtype):
        variables = [name for name, type in self.variables.items() if type == dtype]
        if variables and self.chance(0.6):
            return named(self.pick(variables))
        if dtype not in self.dtypes:
            return converted(self._leaf(self.pick(self.dtypes)), dtype)
        array, row = f"a_{dtype}", self.pick((0, 1))
        return Expression(
            f"{array}[{row}, i]", lambda names: meaning.specified(names[array][row, names["i"]])
        )

    def _weak(self, dtype):
        if self.chance(0.3):
            return named(self.pick(self.counters))
        value = meaning.interesting_values(self.random, dtype, 1)[0]
        if dtype in INTEGERS:
            return literal(int(value))
        return literal(float(value) if math.isfinite(value) else 0.1)

    def _operands(self, dtype, depth):
        """Two that promote to `dtype`."""
        first = self.of(dtype, depth)
        if dtype != BOOL and self.chance(0.25):
            second = self._weak(dtype)
        else:
            others = [each for each in self.dtypes if meaning.promoted(each, dtype) is dtype]
            second = self.of(self.pick([dtype, dtype, *others]), depth - self.pick((0, 1)))
        return (second, first) if self.chance(0.3) else (first, second)

    def _applied(self, table, dtype, *operands):
        template, function = self.pick(table.items())
        return combined(template, lambda *values: meaning.apply(function, dtype, *values), *operands)

    def _binary(self, dtype, depth):
        table = _ON_BOOLS if dtype == BOOL else _ON_NUMBERS if dtype in FLOATS else _ON_INTEGERS
        return self._applied(table, dtype, *self._operands(dtype, depth))

    def _unary(self, dtype, depth):
        return self._applied(
            _UNARY_ON_FLOATS if dtype in FLOATS else _UNARY_ON_INTEGERS, dtype, self.of(dtype, depth)
        )

    def _product(self, dtype, depth):
        """Under a `min`, where it cannot fuse with a sum."""
        product = self._applied({"{} * {}": np.multiply}, dtype, *self._operands(dtype, depth))
        return self._applied({"min({}, {})": np.minimum}, dtype, product, self._leaf(dtype))

    def _comparison(self, _, depth):
        dtype = self.pick(self.dtypes)
        if dtype in FLOATS and self.chance(0.2):
            tests = {f"math.{name}({{}})": getattr(np, name) for name in ("isnan", "isinf", "isfinite")}
            return self._applied(tests, dtype, self.of(dtype, depth))
        return self._applied(_COMPARISONS, dtype, *self._operands(dtype, depth))

    def _logical(self, dtype, depth):
        table = {"{} and {}": np.logical_and, "{} or not {}": lambda a, b: a | ~b}
        return converted(self._applied(table, dtype, self.of(dtype, depth), self.of(dtype, depth)), dtype)

    def _conversion(self, dtype, depth):
        return converted(self.of(self.pick([*self.dtypes, self.pick(meaning.DTYPES)]), depth), dtype)

    def _choice(self, dtype, depth):
        operands = self.of(dtype, depth), self.of(BOOL, depth), self._leaf(dtype)
        template = self.pick(("{} if {} else {}", "choose({}, {}, {})"))
        return combined(template, lambda yes, condition, no: yes if condition else no, *operands)

    def _bits(self, dtype, depth):
        if dtype in INTEGERS and self.chance(0.5):
            template, count = self.pick(_BIT_COUNTS.items())
            return converted(combined(template, lambda x: np.int32(count(x)), self.of(dtype, depth)), dtype)
        source = self.pick([each for each in INTEGERS + FLOATS if each.itemsize == dtype.itemsize])
        return combined(
            f"ck.bitcast({{}}, ck.{dtype})", lambda x: meaning.bitcast(x, dtype), self.of(source, depth)
        )

    def _python_arithmetic(self, dtype, depth):
        """Python ints, which do not wrap at 32 bits. Two operations on these stay within 64."""
        value = combined("int({})", int, self.of(np.dtype(self.pick((np.int32, np.uint32, np.int8))), depth))
        for other in (named(self.pick(self.counters)), literal(int(self.random.integers(-(2**20), 2**20)))):
            value = combined(*self.pick(_ON_PYTHON_INTS.items()), value, other)
        return converted(converted(value, np.dtype(np.int64)), dtype)
