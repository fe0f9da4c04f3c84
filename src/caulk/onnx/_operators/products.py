"""Matrix products, and what is built from them."""

from collections import Counter
from math import prod

import numpy as np

from caulk._graph.builder import Tensor, arg_extreme, coordinate, ops
from caulk._lang.dtypes import FLOAT16, FLOAT32, FLOAT64, DType, fits, is_float, is_half
from caulk._runtime.layout import Layout
from caulk.onnx._operators.attention import recognised_attention
from caulk.onnx._operators.registry import Call, operator
from caulk.onnx._operators.shapes import transpose
from caulk.onnx._values import Value


def operand_dtype(call: Call, dtype: DType) -> DType:
    return FLOAT16 if dtype == FLOAT32 and call.trace.precision == "float16" else dtype


def precision_for(call: Call, dtype: DType) -> str | None:
    return call.trace.precision if dtype == FLOAT32 else None


def multiply(call: Call, a: Value, b: Value) -> Tensor:
    """At the session's precision. The result is not yet rounded to 16 bits."""
    if b.ndim > 1 and b.shape[-1] > 1 and len(pieces := call.pieces(b, -1)) > 1:
        return ops.concat([multiply(call, a, each) for each in pieces], -1)
    left, right = (call.tensor(each, operand_dtype(call, each.dtype)) for each in (a, b))
    dtype = FLOAT32 if is_half(a.dtype) or is_half(b.dtype) else a.dtype
    return ops.matmul(left, right, dtype, precision_for(call, a.dtype))


@operator("MatMul")
def matmul(call: Call, a: Value, b: Value) -> Tensor:
    fused = recognised_attention(call, a, b)
    return ops.astype(multiply(call, a, b), a.dtype) if fused is None else fused


@operator("Gemm")
def gemm(
    call: Call,
    a: Value,
    b: Value,
    c: Tensor | None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    left, right = (
        transpose(call, x, perm=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)) if flag and x.ndim > 1 else x
        for x, flag in ((a, transA), (b, transB))
    )
    result = _scaled(multiply(call, left, right), alpha)
    if c is not None and beta != 0:
        result = result + _scaled(ops.widened(ops.broadcast_to(c, result.shape)), beta)
    return ops.astype(result, a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    """An integer keeps all its digits."""
    if factor == 1:
        return x
    if is_float(x.dtype):
        return x * factor
    is_whole = factor.is_integer() and fits(x.dtype, int(factor), int(factor))
    return x * int(factor) if is_whole else ops.astype(x, FLOAT64) * factor


@operator("GroupedMatMul")
def grouped_product(
    call: Call, x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None, *, transB: int
) -> Tensor:
    matrices = ops.take(weights, groups, 0)
    matrices = ops.moveaxis(matrices, -1, -2) if transB else matrices
    product = multiply(call, x[:, None, None], matrices)[:, :, 0]
    return ops.astype(product if bias is None else product + ops.take(bias, groups, 0), x.dtype)


Labels = list[str]


@operator("Einsum")
def einsum(call: Call, *operands: Tensor, equation: str) -> Tensor:
    terms, result = _parse(equation, [each.ndim for each in operands])
    (x, labels), *others = (_diagonal(*pair) for pair in zip(operands, terms, strict=True))
    while others:
        (y, own), *others = others
        x, labels = _contract(call, x, labels, y, own, {*result, *(a for _, rest in others for a in rest)})
    x, labels = _summed(x, labels, set(result))
    return ops.astype(ops.permute_dims(x, [labels.index(each) for each in result]), operands[0].dtype)


def _parse(equation: str, ranks: list[int]) -> tuple[list[Labels], Labels]:
    """The axes under an ellipsis are labelled with numbers, counted from the last."""
    left, arrow, right = equation.replace(" ", "").partition("->")

    def labelled(term: str, hidden: int) -> Labels:
        before, dots, after = term.partition("...")
        return [*before, *(str(at) for at in reversed(range(hidden)) if dots), *after]

    terms = [labelled(term, rank + 3 - len(term)) for term, rank in zip(left.split(","), ranks, strict=True)]
    counts = Counter(label for term in terms for label in term)
    once = sorted(label for label, count in counts.items() if count == 1 and label.isalpha())
    return terms, labelled(right if arrow else "..." + "".join(once), sum(map(str.isdigit, counts)))


def _diagonal(x: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
    sizes, strides = dict[str, int](), Counter[str]()
    for label, size, stride in zip(labels, x.shape, x.layout.strides, strict=True):
        if sizes.setdefault(label, size) != size:
            raise ValueError(f"the axes labelled {label} differ in size")
        strides[label] += stride
    return x.viewed(Layout(tuple(sizes.values()), tuple(strides.values()), x.layout.offset)), list(sizes)


def _summed(x: Tensor, labels: Labels, kept: set[str]) -> tuple[Tensor, Labels]:
    axes = [at for at, label in enumerate(labels) if label not in kept]
    total = ops.reduce_axes("add", ops.widened(x), axes) if axes else x
    return total, [label for label in labels if label in kept]


def _contract(
    call: Call, a: Tensor, left: Labels, b: Tensor, right: Labels, kept: set[str]
) -> tuple[Tensor, Labels]:
    (a, left), (b, right) = _summed(a, left, {*kept, *right}), _summed(b, right, {*kept, *left})
    sizes = dict(zip(left, a.shape, strict=True))
    for label, size in zip(right, b.shape, strict=True):
        (sizes[label],) = np.broadcast_shapes(sizes.get(label, 1), size)
    batch, depth = ([n for n in left if n in right and (n in kept) == is_kept] for is_kept in (True, False))
    rows, columns = [n for n in left if n not in right], [n for n in right if n not in left]

    def matrices(x: Tensor, labels: Labels, *groups: Labels) -> Tensor:
        whole = ops.broadcast_to(x, tuple(sizes[label] for label in labels))
        moved = ops.permute_dims(whole, [labels.index(label) for group in groups for label in group])
        return ops.reshape(moved, [prod(sizes[label] for label in group) for group in groups])

    product = multiply(call, matrices(a, left, batch, rows, depth), matrices(b, right, batch, depth, columns))
    return ops.reshape(product, [sizes[label] for label in batch + rows + columns]), batch + rows + columns


@operator("Det")
def determinant(call: Call, x: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting, on a matrix that shrinks by a row and a column a step."""
    if x.shape[-1] != x.shape[-2]:
        raise ValueError("the matrices are not square")
    rest = ops.widened(x)
    result = ops.full((*x.shape[:-2], 1, 1), 1, rest.dtype)
    for _ in range(x.shape[-1]):
        best = arg_extreme("maximum", ops.apply("abs", rest[..., :1]), -2, keepdims=True)
        row = ops.take_along_axis(rest, ops.broadcast_to(best, rest[..., :1, :].shape), -2)
        others = ops.where(ops.apply("equal", coordinate(rest.shape, -2), best), rest[..., :1, :], rest)[
            ..., 1:, :
        ]
        pivot = row[..., :1]
        result = result * ops.where(best > 0, -pivot, pivot)
        rest = (
            others[..., 1:]
            - others[..., :1] / ops.where(ops.apply("equal", pivot, 0), 1, pivot) * row[..., 1:]
        )
    return ops.astype(result[..., 0, 0], x.dtype)
