"""From array layouts to a Problem, by numpy.matmul's rules."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gemm.layout import Layout
from gemm.problem import BATCH_RANK, MAX_SIZE, Problem, matrix_strides


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each array


def result_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    if not a or not b:
        raise ValueError(f"a has shape {a} and b has shape {b}: both need at least one dimension")
    if a[-1] != (depth := b[-2] if len(b) > 1 else b[0]):
        raise ValueError(f"a has shape {a} and b has shape {b}: the inner sizes {a[-1]} and {depth} differ")
    if max(a + b) > MAX_SIZE:
        raise ValueError(f"a has shape {a} and b has shape {b}: no dimension may pass {MAX_SIZE:,}")
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(f"a has shape {a} and b has shape {b}: the batch dimensions do not broadcast") from None
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def check_out(out: Layout, shape: tuple[int, ...]) -> None:
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if out.overlaps_itself():
        raise ValueError(f"out overlaps itself (shape {out.shape}, strides {out.strides}): pass a contiguous array")


def merged_axes(shape: tuple[int, ...], layouts: Sequence[Layout]) -> list[Axis]:
    """The leading axes `shape` of the layouts, finest in the first layout first, joined wherever all allow it."""
    axes = [Axis(size, tuple(x.strides[i] for x in layouts)) for i, size in enumerate(shape) if size != 1]
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: abs(axis.strides[0])):
        last = merged[-1] if merged else None
        if last and last.size * axis.size <= MAX_SIZE and axis.strides == tuple(last.size * s for s in last.strides):
            merged[-1] = Axis(last.size * axis.size, last.strides)
        else:
            merged.append(axis)
    return merged


def problem_of(a: Layout, b: Layout, c: Layout | None, out: Layout) -> tuple[Problem, list[Axis]]:
    """The problem, and the batch axes beyond BATCH_RANK, whose strides are for out, a, b and c."""
    shape = result_shape(a.shape, b.shape)
    check_out(out, shape)
    c = (c or Layout((), ())).broadcast_to(shape, "c")
    if len(b.shape) == 1:
        b, c, out = (x.with_axis(0) for x in (b, c, out))
    if len(a.shape) == 1:
        a, c, out = (x.with_axis(1) for x in (a, c, out))
    batch, (m, n), k = out.shape[:-2], out.shape[-2:], a.shape[-1]
    a, b = a.broadcast_to((*batch, m, k), "a"), b.broadcast_to((*batch, k, n), "b")

    axes = merged_axes(batch, (out, a, b, c))
    beyond = sorted(axes)[: max(len(axes) - BATCH_RANK, 0)]
    axes = [axis for axis in axes if axis not in beyond] if out.size else [Axis(0, (0,) * 4)]
    axes += [Axis(1, (0,) * 4)] * (BATCH_RANK - len(axes))
    out_batch, a_batch, b_batch, c_batch = zip(*(axis.strides for axis in axes), strict=True)
    problem = Problem(
        m,
        n,
        k,
        tuple(axis.size for axis in axes),
        a=matrix_strides(m, k, a.strides[-2], a.strides[-1], a_batch),
        b=matrix_strides(n, k, b.strides[-1], b.strides[-2], b_batch),
        out=matrix_strides(m, n, out.strides[-2], out.strides[-1], out_batch),
        c=matrix_strides(m, n, c.strides[-2], c.strides[-1], c_batch),
    )
    return problem, beyond
