"""From array layouts to a Problem, by numpy.matmul's rules."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gemm.function import IDENTITY, ITEMSIZES, Function
from gemm.layout import Layout, nearness, share_memory
from gemm.problem import BATCH_RANK, MAX_SIZE, Problem, matrix_strides

_SCALAR = Layout((), ())


class Signature(NamedTuple):
    """All of a call but its pointers and numbers. Without a and b it is the function alone."""

    a: Layout | None
    b: Layout | None
    c: Layout | None = None
    out: Layout | None = None  # None: a new dense array
    extras: tuple[Layout | None, ...] = ()  # None: a scalar
    function: Function = IDENTITY
    ready: int = 0  # bytes from b to what gemm.pack made of it

    @property
    def shape(self) -> tuple[int, ...]:
        if self.a and self.b:
            return result_shape(self.a.shape, self.b.shape)
        return common_shape([extra.shape for extra in self.extras if extra])

    @property
    def dense_out(self) -> Layout:
        return Layout.dense(self.shape, ITEMSIZES[self.function.result])

    def extra_name(self, index: int) -> str:
        return extra_name(index, self.a is not None)


class Overlap:
    """Tells from pointers whether writing `out` would change what is still to be read."""

    def __init__(self, signature: Signature) -> None:
        s, self._out = signature, signature.out or signature.dense_out
        beside = {"c": s.c} | {s.extra_name(i): x for i, x in enumerate(s.extras)}
        self._inputs = {"a": s.a, "b": s.b} | beside
        near = [nearness(x, self._out) if x else range(0) for x in (s.a, s.b, s.c)]
        self._bounds = tuple(bound for distances in near for bound in (distances.start, distances.stop))
        whole = self._out.broadcast_to(self._out.shape, "out")
        self._may_be_out = {name for name, x in beside.items() if x and x.broadcast_to(whole.shape, name) == whole}

    def find(self, a: int, b: int, c: int, out: int, extras: tuple[int, ...]) -> str | None:
        """The name of an operand that `out` overlaps. `c` and the extras may be `out` itself."""
        a_low, a_high, b_low, b_high, c_low, c_high = self._bounds
        near_c = c and c_low <= c - out < c_high and (c != out or "c" not in self._may_be_out)
        if a_low <= a - out < a_high or b_low <= b - out < b_high or near_c or extras:
            for (name, layout), pointer in zip(self._inputs.items(), (a, b, c, *extras), strict=True):
                in_place = pointer == out and name in self._may_be_out
                if layout and not in_place and share_memory(layout, self._out, pointer - out):
                    return name
        return None


def extra_name(index: int, fused: bool) -> str:
    return f"epilogue_args[{index}]" if fused else f"argument {index + 1}"


def common_shape(shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise ValueError(f"the shapes {listed} do not broadcast: add axes of length 1, as in x[:, None]") from None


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


def problem_of(signature: Signature) -> tuple[Problem, list[Axis]]:
    """The problem, and the batch axes beyond BATCH_RANK, whose strides are for out, c, each extra, a and b."""
    a, b, shape = signature.a, signature.b, signature.shape
    out = signature.out or signature.dense_out
    check_out(out, shape)
    beside = {"c": signature.c} | {signature.extra_name(i): extra for i, extra in enumerate(signature.extras)}
    results = [out, *((x or _SCALAR).broadcast_to(shape, name) for name, x in beside.items())]
    if a is None or b is None:  # no product: any two axes serve as the matrix
        if max(shape, default=0) > MAX_SIZE:
            raise ValueError(f"the result has shape {shape}: no dimension may pass {MAX_SIZE:,}")
        axes = [*merged_axes(shape, results), *[Axis(1, (0,) * len(results))] * 2]
        axes = axes[: max(len(axes) - 2, 2)][::-1]
        shape = tuple(axis.size for axis in axes)
        results = [Layout(shape, strides) for strides in zip(*(axis.strides for axis in axes), strict=True)]
        a, b = Layout((shape[-2], 1), (0, 0)), Layout((1, shape[-1]), (0, 0))
    if len(b.shape) == 1:
        b, *results = (x.with_axis(0) for x in (b, *results))
    if len(a.shape) == 1:
        a, *results = (x.with_axis(1) for x in (a, *results))
    *batch, m, n = results[0].shape
    k = a.shape[-1]
    layouts = [*results, a.broadcast_to((*batch, m, k), "a"), b.broadcast_to((*batch, k, n), "b").transposed()]

    zeros = (0,) * len(layouts)
    axes = merged_axes(tuple(batch), layouts) if out.size else [Axis(0, zeros)]
    beyond = sorted(axes)[: max(len(axes) - BATCH_RANK, 0)]
    axes = [axis for axis in axes if axis not in beyond]
    axes += [Axis(1, zeros)] * (BATCH_RANK - len(axes))
    out_strides, c_strides, *extras, a_strides, b_strides = (
        matrix_strides(x.shape[-2], x.shape[-1], x.strides[-2], x.strides[-1], tuple(axis.strides[i] for axis in axes))
        for i, x in enumerate(layouts)
    )
    sizes = tuple(axis.size for axis in axes)
    views = (a_strides, b_strides, out_strides, c_strides, tuple(extras))
    return Problem(m, n, k, sizes, *views, signature.function, (0, signature.ready)), beyond
