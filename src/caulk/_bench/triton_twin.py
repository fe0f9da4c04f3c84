"""The tile product in Triton. Only a process that has Triton imports this."""

from typing import Any

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def _product(a, b, out, m, n, k, rows: tl.constexpr, columns: tl.constexpr, depth: tl.constexpr):  # type: ignore[no-untyped-def]
    i, j = tl.program_id(1) * rows, tl.program_id(0) * columns
    left = tl.make_block_ptr(a, (m, k), (k, 1), (i, 0), (rows, depth), (1, 0))
    right = tl.make_block_ptr(b, (k, n), (n, 1), (0, j), (depth, columns), (1, 0))
    total = tl.zeros((rows, columns), tl.float32)
    for _ in range(0, k, depth):
        x = tl.load(left, boundary_check=(0, 1), padding_option="zero")
        y = tl.load(right, boundary_check=(0, 1), padding_option="zero")
        total = tl.dot(x, y, total)
        left, right = tl.advance(left, (0, depth)), tl.advance(right, (depth, 0))
    place = tl.make_block_ptr(out, (m, n), (n, 1), (i, j), (rows, columns), (1, 0))
    tl.store(place, total.to(out.dtype.element_ty), boundary_check=(0, 1))


def multiply(a: Any, b: Any, out: Any, tile: tuple[int, int, int]) -> None:
    grid = triton.cdiv(out.shape[1], tile[1]), triton.cdiv(out.shape[0], tile[0])
    _product[grid](a, b, out, *out.shape, a.shape[1], *tile, num_warps=8, num_stages=3)
