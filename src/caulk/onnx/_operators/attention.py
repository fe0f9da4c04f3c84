"""Recognises attention, as exporters and ONNX's own function body spell it, by working back from a product.

The nodes that it replaces stay in the tensor graph, and run only if something else needs them.
"""

from dataclasses import replace
from typing import NamedTuple

from caulk._graph.builder import OVERWHELMING, Masking, Tensor, attention, ops
from caulk._lang.dtypes import FLOAT16, FLOAT32, is_float
from caulk.onnx._operators.reductions import softmax_axes
from caulk.onnx._operators.registry import Call
from caulk.onnx._patterns import Origins, matches
from caulk.onnx._values import Value, on_host

_MOST_STEPS = 6  # masks and casts, or factors, that are looked through
_FASTER_UNFUSED = range(1 << 15, 1 << 23)  # scores, on a CPU, whose blocked product beats its fused kernel
_CHOICE = "Where", "condition", "yes", "no"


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
    if call.trace.target._has_simd and length is None and weights.size in _FASTER_UNFUSED:
        return None
    origins = call.trace.origins
    is_blanked, masking = None, Masking(zeroes="nothing")
    for condition, blank, kept in matches(_CHOICE, weights, origins):
        if _number(blank) != 0 or kept.shape != weights.shape:
            return None
        if any(matches(("Where", ("IsNaN", "x"), "blank", "x"), weights, origins)):
            masking = Masking(zeroes="undefined")
        elif condition.shape[-1:] in ((), (1,)):
            is_blanked = call.tensor(condition)
        else:
            return None
        weights = kept
    scores = _scores(call, _softmax_input(origins, weights))
    if scores is None or scores.queries.dtype != scores.keys.dtype:
        return None
    if scores.fills:
        if not all(fill <= scores.fill_limit for fill in scores.fills):
            return None
        masking = replace(masking, fill_limit=scores.fill_limit)
    queries = call.tensor(scores.queries)
    # A cache is not worth converting at every step.
    is_rounded = call.trace.precision == "float16" and queries.dtype == FLOAT32 and length is None
    others = [ops.moveaxis(call.tensor(scores.keys), -1, -2), call.tensor(values)]
    shared = [each for each in map(_before_repeating, others) if each is not None]
    is_grouped = (
        len(shared) == 2
        and shared[0].shape[1] == shared[1].shape[1]
        and queries.shape[:2] == others[0].shape[:2]
        and queries.ndim == 4
    )
    keys, taken = shared if is_grouped else map(_uncopied, others)
    if is_rounded:
        queries, keys, taken = (ops.astype(each, FLOAT16) for each in (queries, keys, taken))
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
    result = ops.astype(fused.base, values.dtype).viewed(fused.layout)  # it lies as the next product wants
    return result if is_blanked is None else ops.where(is_blanked, 0, result)


def _uncopied(x: Tensor) -> Tensor:
    """An exporter may merge the batch with the heads, which takes a copy, only to part them again."""
    source = x.base.inputs[0] if x.base.is_copy and x.ndim == 4 else x
    layout = None if source is x else source.layout.through(x.layout)
    return source.viewed(layout) if layout and layout.strides[-1] == 1 else x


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


def _number(x: Value) -> float | None:
    return float(x.item()) if on_host(x) and x.size == 1 else None


def _uncast(origins: Origins, x: Value) -> Value:
    sources = (each for (each,) in matches(("Cast", "x"), x, origins))
    return next((each for each in sources if is_float(x.dtype) and is_float(each.dtype)), x)


def _softmax_input(origins: Origins, x: Value) -> Value:
    x = _uncast(origins, x)
    for (scores,) in matches(("Softmax", "x"), x, origins):
        if list(softmax_axes(origins[x][0], x.ndim)) == [x.ndim - 1]:
            return scores
    return None


def _unscaled(origins: Origins, x: Value, steps: int = _MOST_STEPS) -> tuple[Value, float]:
    for op in ("Mul", "Div") if steps else ():
        for rest, factor in matches((op, "rest", "factor"), x, origins):
            if (number := _number(factor)) and rest.shape == x.shape and is_float(x.dtype):
                inner, scale = _unscaled(origins, rest, steps - 1)
                return inner, scale * number if op == "Mul" else scale / number
    return x, 1.0


def _scores(call: Call, x: Value, steps: int = _MOST_STEPS) -> _Scores | None:
    origins = call.trace.origins
    if steps and (uncast := _uncast(origins, x)) is not x:  # a narrower type may make the mask infinite
        scores = _scores(call, uncast, steps - 1)
        return scores and scores._replace(mask=scores.mask and ops.astype(scores.mask, x.dtype))
    x, scale = _unscaled(origins, x)
    for factors in matches(("MatMul", "queries", "keys"), x, origins):
        if min(len(each.shape) for each in factors) >= 2:
            (queries, left), (keys, right) = (_unscaled(origins, each) for each in factors)
            return _Scores(queries, keys, scale * left * right)
    if scale != 1 or not steps:
        return None
    for own, added in matches(("Add", "own", "added"), x, origins):
        if own.shape == x.shape and (scores := _scores(call, own, steps - 1)):
            return scores.plus(call.tensor(added))
    for condition, yes, no in matches(_CHOICE, x, origins):
        for own, other, is_first in ((yes, no, True), (no, yes, False)):
            number = _number(other)
            if own.shape == x.shape and number is not None and (scores := _scores(call, own, steps - 1)):
                fill = ops.reshape(call.tensor(other), ())
                return scores.chosen(call.tensor(condition), fill, number, is_kept_if_true=is_first)
    return None
