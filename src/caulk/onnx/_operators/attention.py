"""Recognises attention, as exporters and ONNX's own function body spell it, by working back from a product.

The nodes that it replaces stay in the tensor graph, and run only if something else needs them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from caulk._graph.functions.attention import attention
from caulk._graph.nodes import ops
from caulk._graph.nodes.tensor import Tensor
from caulk._kernels.attention.walking import OVERWHELMING, Masking
from caulk._lang.dtypes import is_float
from caulk.onnx._operators.registry import Call
from caulk.onnx._values import Value, on_host

_MOST_STEPS = 6  # masks and casts, or factors, that are looked through


class _Scores(NamedTuple):
    queries: Value
    keys: Value  # transposed
    scale: float
    mask: Tensor | None = None  # what the masking nodes make of a score of 0
    fills: tuple[float, ...] = ()  # what `Where` nodes put in a score's place
    has_sums: bool = False

    @property
    def fill_limit(self) -> float:
        """A mask of at most this is taken for a fill. Among sums, only an overwhelming one can be told."""
        return OVERWHELMING if self.has_sums else -1.0

    def plus(self, added: Tensor) -> "_Scores":
        return self._replace(mask=added if self.mask is None else self.mask + added, has_sums=True)

    def chosen(self, condition: Tensor, fill: Tensor, number: float, *, is_kept_if_true: bool) -> "_Scores":
        own = ops.full((), 0, fill.dtype) if self.mask is None else self.mask
        choices = (own, fill) if is_kept_if_true else (fill, own)
        return self._replace(mask=ops.where(condition, *choices), fills=(*self.fills, number))


def recognised_attention(
    call: Call, weights: Value, values: Value, length: Tensor | None = None
) -> Tensor | None:
    """`weights @ values`, if the weights are the softmax of a product. Only `length` keys may count."""
    if not isinstance(weights, Tensor) or min(weights.ndim, len(values.shape)) < 2:
        return None
    op, inputs = _origin(call, weights)
    is_blanked, masking = None, Masking(zeroes="nothing")
    if op == "Where" and _number(inputs[1]) == 0 and inputs[2].shape == weights.shape:
        condition, _, weights = inputs
        if _is_nan_of(call, condition, weights):
            masking = Masking(zeroes="undefined")
        elif condition.shape[-1:] in ((), (1,)):
            is_blanked = call.tensor(condition)
        else:
            return None
    scores = _scores(call, _softmax_input(call, weights))
    if scores is None or scores.queries.dtype != scores.keys.dtype:
        return None
    if scores.fills:
        if not all(fill <= scores.fill_limit for fill in scores.fills):
            return None
        masking = replace(masking, fill_limit=scores.fill_limit)
    queries, others = (
        call.tensor(scores.queries),
        [ops.moveaxis(call.tensor(scores.keys), -1, -2), call.tensor(values)],
    )
    shared = [each for each in map(_before_repeating, others) if each is not None]
    is_grouped = (
        len(shared) == 2
        and shared[0].shape[1] == shared[1].shape[1]
        and queries.shape[:2] == others[0].shape[:2]
        and queries.ndim == 4
    )
    keys, taken = shared if is_grouped else others
    fused = attention(
        queries,
        keys,
        taken,
        scores.mask,
        masking=masking,
        scale=scores.scale,
        lengths=length,
        grouped=is_grouped,
    )
    result = ops.astype(fused, values.dtype)
    return result if is_blanked is None else ops.where(is_blanked, 0, result)


def _before_repeating(x: Tensor) -> Tensor | None:
    """The fewer heads, if `x` only repeats each of them for its neighbours."""
    if x.ndim != 4 or not x.is_reshape or not x.base.is_copy:
        return None
    (copies,) = x.base.inputs
    if (
        copies.ndim != 5
        or copies.layout.strides[2]
        or (copies.shape[0], *copies.shape[3:]) != (x.shape[0], *x.shape[2:])
    ):
        return None
    return copies[:, :, 0] if copies.size else None


def _origin(call: Call, x: Value) -> tuple[str, Sequence[Value]]:
    if not isinstance(x, Tensor) or x not in call.trace.origins:
        return "", ()
    node, inputs = call.trace.origins[x]
    return node.op, inputs


def _number(x: Value) -> float | None:
    return float(x.item()) if on_host(x) and x.size == 1 else None


def _is_nan_of(call: Call, condition: Value, x: Value) -> bool:
    op, inputs = _origin(call, condition)
    return op == "IsNaN" and inputs[0] is x


def _uncast(call: Call, x: Value) -> Value:
    op, inputs = _origin(call, x)
    return inputs[0] if op == "Cast" and is_float(x.dtype) and is_float(inputs[0].dtype) else x


def _softmax_input(call: Call, x: Value) -> Value:
    x = _uncast(call, x)
    if _origin(call, x)[0] != "Softmax":
        return None
    node, (scores,) = call.trace.origins[x]
    axis = node.attributes.get("axis", -1 if node.opset >= 13 else 1)
    return scores if axis in (-1, x.ndim - 1) else None


def _unscaled(call: Call, x: Value, steps: int = _MOST_STEPS) -> tuple[Value, float]:
    op, inputs = _origin(call, x if steps else None)
    for rest, factor in {"Mul": (inputs, inputs[::-1]), "Div": (inputs,)}.get(op, ()):
        if (number := _number(factor)) and rest.shape == x.shape and is_float(x.dtype):
            inner, scale = _unscaled(call, rest, steps - 1)
            return inner, scale * number if op == "Mul" else scale / number
    return x, 1.0


def _scores(call: Call, x: Value, steps: int = _MOST_STEPS) -> _Scores | None:
    if steps and (uncast := _uncast(call, x)) is not x:  # a narrower type may make the mask infinite
        scores = _scores(call, uncast, steps - 1)
        return scores and scores._replace(mask=scores.mask and ops.astype(scores.mask, x.dtype))
    x, scale = _unscaled(call, x)
    op, inputs = _origin(call, x)
    if op == "MatMul" and min(len(each.shape) for each in inputs) >= 2:
        (queries, left), (keys, right) = (_unscaled(call, each) for each in inputs)
        return _Scores(queries, keys, scale * left * right)
    if op not in ("Add", "Where") or scale != 1 or not steps:
        return None
    for position in (-2, -1):
        own, other = inputs[position], inputs[-3 - position]
        if own.shape != x.shape or (scores := _scores(call, own, steps - 1)) is None:
            continue
        if op == "Add":
            return scores.plus(call.tensor(other))
        if (number := _number(other)) is not None:
            fill = ops.reshape(call.tensor(other), ())
            return scores.chosen(call.tensor(inputs[0]), fill, number, is_kept_if_true=position == -2)
    return None
