"""Draws a graph step by step. A recipe adds a step, and what no other implementation runs is drawn again."""

import random
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16
from onnx import defs, helper, numpy_helper

from .judging import answers, is_float

OPSETS = 9, 10, 11, 12, 13, 14, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, defs.onnx_opset_version()
_NAMES = "float16 bool int8 uint8 int16 uint16 int32 uint32 int64 uint64"
_DTYPES = {"float": np.float32, "double": np.float64, "bfloat16": bfloat16} | {n: n for n in _NAMES.split()}
_WEIGHTS = {"float": 8, "float16": 5, "int32": 2, "int64": 2, "double": 2}
RECIPES = []


class Unsuitable(Exception):
    """The recipe does not suit the opset, or the value that it was to continue from."""


class Value(NamedTuple):
    name: str
    data: np.ndarray

    @property
    def shape(self):
        return self.data.shape

    @property
    def dtype(self):
        return self.data.dtype

    @property
    def ndim(self):
        return self.data.ndim


def recipe(names, *, smooth=False, pointwise=False):
    """Only a `smooth` step may take rounded values. A `pointwise` one is judged element by element."""

    def register(function):
        RECIPES.extend((function, name, smooth, pointwise) for name in names.split())
        return function

    return register


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Case(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.choice(OPSETS)
        self.nodes, self.feeds, self.constants, self.outputs = [], {}, {}, []
        self.previous, self.is_last, self.trusts_reference = None, False, True
        self.magnitude, self.is_pointwise, self.slack = 1.0, False, 0
        self._count = 0

    def model(self):
        inputs = [helper.make_tensor_value_info(n, code_of(x.dtype), x.shape) for n, x in self.feeds.items()]
        outputs = list(map(helper.make_empty_tensor_value_info, self.outputs))
        stored = [numpy_helper.from_array(x, name) for name, x in self.constants.items()]
        return helper.make_model(
            helper.make_graph(self.nodes, "drawn", inputs, outputs, stored),
            opset_imports=[helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)],
            ir_version=10,
        )

    def name(self):
        self._count += 1
        return f"v{self._count}"

    def chance(self, share=0.5):
        return self.random() < share

    def flag(self):
        return self.randrange(2)

    def maybe(self, value):
        return value if self.chance() else None

    def axis(self, rank):
        return self.randrange(-rank if self.opset >= 11 else 0, rank)

    def axes(self, rank):
        chosen = self.sample(range(rank), self.randint(1, rank))
        return [each - rank * (self.opset >= 11 and self.chance()) for each in chosen]

    def sizes(self, rank, least=1):
        sizes = [self.randint(max(least, 1), 5) for _ in range(rank)]
        if sizes and self.chance(0.25):
            sizes[self.randrange(rank)] = self.choice([17, 33, 70, least])
        return sizes

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        return [
            1 if self.chance(0.3) else size for size in shape[self.randint(0, len(shape)) * self.flag() :]
        ]

    def schema(self, op):
        if not defs.has(op, self.opset) or defs.get_schema(op, self.opset).deprecated:
            raise Unsuitable
        return defs.get_schema(op, self.opset)

    def _allowed(self, op, position):
        schema = self.schema(op)
        return [name for name in _DTYPES if f"tensor({name})" in schema.inputs[position].types]

    def dtype(self, op, position=0):
        names = self._allowed(op, position)
        return np.dtype(_DTYPES[self.choices(names, [_WEIGHTS.get(name, 1) for name in names])[0]])

    def data(self, shape, dtype, kinds=""):
        """`kinds` names what it may be, besides ordinary: far from zero, wide, special or tied."""
        dtype, draw = np.dtype(dtype), self.numbers
        kind = self.choice(["", *kinds.split()]) if self.is_last else ""
        if dtype.kind == "b":
            return np.asarray(draw.random(shape) < 0.5)
        if not is_float(dtype):
            limits = np.iinfo(dtype)
            low, high = (limits.min + 1, limits.max) if kind == "special" else (max(limits.min, -6), 6)
            return np.asarray(draw.integers(low, high, shape, dtype, endpoint=True))
        x = draw.standard_normal(shape)
        x = {"far": x + 100, "wide": x * 200, "tied": np.round(x * 2) / 2}.get(kind, x)
        if kind == "special":
            specials = draw.choice([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, 2.5, 30, -30, 1e-3], shape)
            x = np.where(draw.random(shape) < 0.4, specials, x)
        return np.asarray(x).astype(dtype)

    def given(self, data, constant=0.3):
        name, data = self.name(), np.asarray(data)
        (self.constants if self.chance(constant) else self.feeds)[name] = data
        return Value(name, data)

    def constant(self, data, dtype):
        return self.given(np.asarray(data).astype(dtype), constant=1)

    def tensor(self, shape, dtype, kinds=""):
        return self.given(self.data(shape, dtype, kinds))

    def operand(self, op, ranks=range(5), kinds="", least=1):
        """The result of the step before, if there is one."""
        x = self.previous
        if x is None:
            return self.given(self.data(self.sizes(self.choice(ranks), least), self.dtype(op), kinds), 0.1)
        allowed = [np.dtype(_DTYPES[name]) for name in self._allowed(op, 0)]
        if x.ndim not in ranks or x.dtype not in allowed or min(x.shape, default=least) < least:
            raise Unsuitable
        return x

    def node(self, op, *inputs, outputs=1, **settings):
        """A setting becomes an attribute or an input, as the opset has it, or is dropped if it is neither."""
        schema, inputs, attributes = self.schema(op), list(inputs), {}
        formals = [each.name for each in schema.inputs]
        for name, value in settings.items():
            if value is not None and name in schema.attributes:
                attributes[name] = value.data.tolist() if isinstance(value, Value) else value
            elif value is not None and name in formals:
                inputs += [None] * (formals.index(name) + 1 - len(inputs))
                inputs[formals.index(name)] = (
                    value if isinstance(value, Value) else self.given(np.int64(value), 0.8)
                )
        result = self.bare_node(op, inputs, outputs, attributes)
        if self.chance(0.3):
            omitted = (each for name, each in schema.attributes.items() if name not in attributes)
            self.nodes[-1].attribute.extend(each.default_value for each in omitted if each.default_value.type)
        return result

    def bare_node(self, op, inputs, outputs, attributes, domain=""):
        names = ["" if each is None else getattr(each, "name", each) for each in inputs]
        while names and not names[-1]:
            names.pop()
        self.outputs = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, names, self.outputs, domain=domain, **attributes))
        return self.outputs[0]

    def runs_on_onnxruntime(self):
        return any(name.startswith("onnxruntime") for name in answers(self.model(), self.feeds))

    def add_step(self):
        function, op, is_smooth, self.is_pointwise = self.choice(RECIPES)
        if self.previous is not None and is_float(self.previous.dtype) and not is_smooth:
            raise Unsuitable
        function(self, op)
        if self.previous is not None and not any(self.previous.name in each.input for each in self.nodes):
            raise Unsuitable
        found = answers(self.model(), self.feeds)
        if not found or not (self.trusts_reference or self.runs_on_onnxruntime()):
            raise Unsuitable
        result = next(iter(found.values()))[0]
        if not self.is_last:
            if not isinstance(result, np.ndarray) or self.slack or result.size > 2000:
                raise Unsuitable
            size = np.abs(result.astype(np.float64)).max(initial=0)
            if not size < 50:
                raise Unsuitable
            self.magnitude = max(self.magnitude, size)
            self.previous = Value(self.outputs[0], result)


def drawn(seed):
    case = Case(seed)
    steps = case.choice([1, 1, 2, 3])
    failures = 0
    while steps:
        case.is_last, case.slack = steps == 1, 0
        before = case.nodes[:], dict(case.feeds), dict(case.constants), case.trusts_reference
        try:
            case.add_step()
            steps -= 1
        except Unsuitable:
            case.nodes, case.feeds, case.constants, case.trusts_reference = before
            failures += 1
            if failures % 100 == 0:
                case.nodes, case.feeds, case.constants, case.previous = [], {}, {}, None
                case.trusts_reference = True
    return case
