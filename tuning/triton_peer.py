"""Triton's tf32x3 product: the fastest other way to float32 accuracy on tensor cores."""

from typing import Any

import triton
import triton.language as tl

_TILES = [
    triton.Config({"rows": 128, "cols": 128, "depth": 32}, num_warps=8, num_stages=3),
    triton.Config({"rows": 128, "cols": 128, "depth": 64}, num_warps=8, num_stages=2),
    triton.Config({"rows": 128, "cols": 64, "depth": 32}, num_warps=4, num_stages=3),
]


@triton.autotune(_TILES, key=["m", "n", "k", "a_row", "b_row"])
@triton.jit
def _kernel(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    a, b, out, m, n, k, a_row, a_col, b_row, b_col, out_row, rows: tl.constexpr, cols: tl.constexpr, depth: tl.constexpr
):
    down, across = tl.swizzle2d(tl.program_id(1), tl.program_id(0), tl.cdiv(m, rows), tl.cdiv(n, cols), 8)
    i, j = down * rows + tl.arange(0, rows)[:, None], across * cols + tl.arange(0, cols)[None, :]
    total = tl.zeros((rows, cols), tl.float32)
    for start in range(0, k, depth):
        ks = start + tl.arange(0, depth)
        x = tl.load(a + i * a_row + ks[None, :] * a_col, (i < m) & (ks[None, :] < k), 0.0)
        y = tl.load(b + ks[:, None] * b_row + j * b_col, (ks[:, None] < k) & (j < n), 0.0)
        total = tl.dot(x, y, total, input_precision="tf32x3")
    tl.store(out + i * out_row + j, total, (i < m) & (j < n))


def tf32x3(a: Any, b: Any, out: Any) -> None:
    (m, k), n = a.shape, b.shape[1]
    launch = _kernel[lambda tile: (triton.cdiv(n, tile["cols"]), triton.cdiv(m, tile["rows"]))]
    launch(a, b, out, m, n, k, *a.stride(), *b.stride(), out.stride(0))
