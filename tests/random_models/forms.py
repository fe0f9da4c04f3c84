"""Recipes for the spelt-out forms that Caulk recognises, with near misses, and for operators with a body."""

import math

import numpy as np
from onnx import helper

from .building import Unsuitable, code_of, recipe
from .judging import is_float


def _real(g, ranks, kinds="", least=1):
    x = g.operand("Sqrt", ranks, kinds, least)
    if g.opset < 13 and x.dtype.name == "bfloat16":
        raise Unsuitable
    return x


def _number(g, x, value):
    """Now and then it has axes, or another value."""
    shape = [1] * g.choice([0] * 8 + [1, x.ndim + 1])
    return g.constant(np.full(shape, value * g.choice([1] * 12 + [1.02, 2])), x.dtype)


def _either(g, op, a, b):
    return g.node(op, *[a, b][:: g.choice([1, -1])])


@recipe("gelu gelu", smooth=True, pointwise=True)
def gelu(g, _):
    x = _real(g, range(4), "wide")
    if g.chance():
        inner = (
            g.node("Div", x, _number(g, x, 2**0.5))
            if g.chance()
            else _either(g, "Mul", x, _number(g, x, 0.5**0.5))
        )
        gate = g.node("Erf", inner)
    else:
        cube = (
            g.node("Pow", x, g.constant(3, x.dtype))
            if g.chance()
            else _either(g, "Mul", x, g.node("Mul", x, x))
        )
        inner = _either(g, "Add", x, _either(g, "Mul", cube, _number(g, x, 0.044715)))
        gate = g.node("Tanh", _either(g, "Mul", inner, _number(g, x, math.sqrt(2 / math.pi))))
    first, second, third = g.sample([x, _either(g, "Add", gate, _number(g, x, 1)), _number(g, x, 0.5)], 3)
    _either(g, "Mul", _either(g, "Mul", first, second), third)


@recipe("norm norm norm")
def norm(g, _):
    x, g.slack = _real(g, range(1, 4), "far wide", least=3), 2
    axes = g.choice([[-1 if g.opset >= 11 else x.ndim - 1], g.axes(x.ndim)])

    def mean(y):
        return g.node("ReduceMean", y, axes=axes if g.chance(0.9) else g.axes(x.ndim))

    centred = g.node("Sub", x, mean(x)) if g.chance(0.8) else x
    squares = (
        g.node("Mul", centred, centred) if g.chance() else g.node("Pow", centred, g.constant(2, x.dtype))
    )
    spread = g.node("Sqrt", _either(g, "Add", mean(squares), _number(g, x, g.choice([1e-3, 0.5]))))
    g.node("Div", centred, spread) if g.chance(0.7) else _either(
        g, "Mul", centred, g.node("Reciprocal", spread)
    )


@recipe("projections", smooth=True)
def projections(g, _):
    x, results = g.operand("MatMul", range(1, 4)), []
    for _ in range(g.randint(2, 3)):
        width = g.randint(1, 4)
        result = g.node("MatMul", x, g.constant(g.data([x.shape[-1], width], x.dtype), x.dtype))
        results += [result] * g.chance(0.2)
        if g.chance(0.7):
            shape = g.choice([[width], [width], [1], [1, 1, width]])
            result = _either(g, "Add", result, g.constant(g.data(shape, x.dtype), x.dtype))
        results.append(result)
    g.outputs = list(dict.fromkeys(results))


@recipe("rotation", smooth=True)
def rotation(g, _):
    x = g.operand("Neg", range(1, 4), "special")
    g.node("Concat", g.node("Neg", x), g.tensor(x.shape, x.dtype, "special"), axis=g.axis(x.ndim))


@recipe("attention attention attention attention", smooth=True)
def attention(g, _):
    queries, keys = _real(g, range(2, 5)), g.randint(1, 6)
    *batch, count, depth = queries.shape
    dtype, shape = queries.dtype, [*batch, count, keys]
    scores = g.node("MatMul", queries, g.tensor([*g.narrowed(batch), depth, keys], dtype))
    for step in g.choices(["Mul", "Div", "Add", "Where"], k=g.randrange(4)):
        if step == "Where":
            lowest = -6e4 if dtype == np.float16 else float(np.finfo(np.float32).min) / 2
            choices = [scores, g.constant(g.choice([lowest, -1e4, 0]), dtype)][:: g.choice([1, -1])]
            scores = g.node(step, g.tensor(g.narrowed(shape), bool), *choices)
            break  # to scale it could overflow
        other = (
            g.tensor(g.narrowed(shape), dtype)
            if step == "Add"
            else _number(g, queries, g.choice([-0.5, 1.5]))
        )
        scores = g.node(step, scores, other)
    weights = g.node("Softmax", scores, axis=len(shape) - 1 if g.chance(0.8) else g.axis(len(shape)))
    if g.chance(0.2):
        weights = g.node("Where", g.tensor(g.narrowed(shape), bool), g.constant(0, dtype), weights)
    g.slack = 3
    g.node("MatMul", weights, g.tensor([*g.narrowed(batch), keys, g.randint(1, 4)], dtype))


def _body(g, inputs, build):
    """`build` takes the inputs' names and gives the outputs', which are left without types."""
    outer, g.nodes = g.nodes, []
    declared = [helper.make_tensor_value_info(g.name(), code_of(dtype), shape) for dtype, shape in inputs]
    outputs = map(helper.make_empty_tensor_value_info, build(*(each.name for each in declared)))
    graph, g.nodes = helper.make_graph(g.nodes, g.name(), declared, list(outputs)), outer
    return graph


@recipe("Loop Loop", smooth=True)
def loop(g, op):
    x, counter = g.operand("Add", range(3)), [1] * g.flag()
    limit, rounds = g.constant(g.randint(0, 4), np.int64), g.randint(0, 3)

    def step(i, goes_on, old):
        new = g.node("Add", old, x)
        return g.node("Less", i, limit), new, g.node("Identity", g.choice([i, new]))

    body = _body(g, [(np.int64, counter), (bool, counter), (x.dtype, x.shape)], step)
    controls = g.given(np.full(counter, rounds)), g.given(np.full(counter, True))
    g.node(op, *controls, x, outputs=2, body=body)
    if not g.runs_on_onnxruntime():  # the reference stacks scan outputs wrongly
        g.outputs.pop()


@recipe("Scan", smooth=True)
def scan(g, op):
    x = g.operand("Add", range(1, 4))
    axis = g.axis(x.ndim)
    row = x.data.take(0, axis).shape
    if x.shape[axis] > 5:
        raise Unsuitable
    body = _body(g, [(x.dtype, row)] * 2, lambda old, new: (g.node("Add", old, new), g.node("Mul", old, new)))
    settings = {f"scan_{side}_directions": g.maybe([g.flag()]) for side in ("input", "output")}
    settings |= {"scan_input_axes": [axis], "scan_output_axes": g.maybe([g.axis(x.ndim)])}
    g.node(op, g.tensor(row, x.dtype), x, outputs=2, body=body, num_scan_inputs=1, **settings)


@recipe("If")
def branch(g, op):
    x = g.operand("Abs", range(1, 3))
    if not is_float(x.dtype):
        raise Unsuitable
    condition = g.node("Less", g.node("ReduceMax", x), g.constant(1, x.dtype))
    yes, no = (_body(g, [], lambda name=name: [g.node(name, x)]) for name in ("Abs", "Neg"))
    g.node(op, condition, then_branch=yes, else_branch=no)
