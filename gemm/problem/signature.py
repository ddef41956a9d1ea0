"""A call's layouts, checked by numpy.matmul's rules, and the Problem that they make."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gemm.problem.function import IDENTITY, Function
from gemm.problem.layout import Layout, check_broadcast
from gemm.problem.problem import BATCH_RANK, MAX_SIZE, Axis, Operand, Problem

Sizes = tuple[int, ...]
_SCALAR = Layout((), ())
_ZEROS, _ONES = (0,) * BATCH_RANK, (1,) * BATCH_RANK


class Signature(NamedTuple):
    """All of a call but its pointers and numbers. Without a and b it is the function alone."""

    a: Layout | None
    b: Layout | None
    c: Layout | None = None
    out: Layout | None = None  # None: a new dense array
    extras: tuple[Layout | None, ...] = ()  # None: a scalar
    function: Function = IDENTITY
    packed: int = 0  # bytes from b to what gemm.pack made of it
    batch_invariant: bool = False

    @property
    def beside(self) -> dict[str, Layout | None]:
        """What broadcasts to the result, by the name that errors use."""
        return {"c": self.c} | {extra_name(i, self.a is not None): x for i, x in enumerate(self.extras)}

    @property
    def shape(self) -> Sizes:
        """Of the result. Layouts that do not go together are a ValueError."""
        layouts = {"a": self.a, "b": self.b, **self.beside, "out": self.out}
        shapes = {name: x.shape for name, x in layouts.items() if x}
        for name, sizes in shapes.items():
            if max(sizes, default=0) > MAX_SIZE:
                raise ValueError(f"{name} has shape {sizes}: no dimension may pass {MAX_SIZE:,}")
        shape = result_shape(shapes)
        if (out := self.out) and out.overlaps_itself():
            raise ValueError(f"out overlaps itself (shape {out.shape}, strides {out.strides}): pass a contiguous array")
        return shape

    @property
    def dense_out(self) -> Layout:
        return Layout.dense(self.shape, self.function.result)


def extra_name(index: int, fused: bool) -> str:
    return f"epilogue_args[{index}]" if fused else f"argument {index + 1}"


def result_shape(shapes: Mapping[str, Sizes]) -> Sizes:
    """From the shapes of a call's arrays, by name. Plain comparisons alone, so sizes may be a compiler's symbols."""
    beside = {name: shape for name, shape in shapes.items() if name not in ("a", "b", "out")}
    if "a" in shapes:
        shape = _product_shape(shapes["a"], shapes["b"])
        for name, sizes in beside.items():
            check_broadcast(sizes, shape, name)
    elif (common := _common_shape(list(beside.values()))) is None:
        listed = " and ".join(map(str, beside.values()))
        raise ValueError(f"the shapes {listed} do not broadcast: add axes of length 1, as in x[:, None]")
    else:
        shape = common
    if "out" in shapes and shapes["out"] != shape:
        raise ValueError(f"out has shape {shapes['out']}, but the result has shape {shape}")
    return shape


def _product_shape(a: Sizes, b: Sizes) -> Sizes:
    if not a or not b:
        raise ValueError(f"a has shape {a} and b has shape {b}: both need at least one dimension")
    if a[-1] != (depth := b[-2] if len(b) > 1 else b[0]):
        raise ValueError(f"a has shape {a} and b has shape {b}: the inner sizes {a[-1]} and {depth} differ")
    if (batch := a[:-2] if len(b) < 3 else _common_shape([a[:-2], b[:-2]])) is None:
        raise ValueError(f"a has shape {a} and b has shape {b}: the batch dimensions do not broadcast")
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def _common_shape(shapes: list[Sizes]) -> Sizes | None:
    common: list[int] = []
    for shape in shapes:
        common = [1] * (len(shape) - len(common)) + common
        for axis in range(-len(shape), 0):
            if common[axis] == 1:
                common[axis] = shape[axis]
            elif shape[axis] != 1 and shape[axis] != common[axis]:
                return None
    return tuple(common)


def problem_of(signature: Signature, dense_out: Layout | None = None) -> Problem:
    """With its batch as the arrays have it: see Problem.folded. `dense_out` is the signature's, if that is at hand."""
    a, b, dense_out = signature.a, signature.b, dense_out or signature.dense_out
    shape = dense_out.shape
    results = [signature.out or dense_out, *[(x or _SCALAR).spread_to(shape) for x in (signature.c, *signature.extras)]]
    if a is None or b is None:  # no product: any two axes serve as the matrix
        axes = [*_merged_axes(shape, results), *[Axis(1, (0,) * len(results))] * 2]
        axes = axes[: max(len(axes) - 2, 2)][::-1]
        shape = tuple(axis.size for axis in axes)
        results = [Layout(shape, tuple(axis.strides[i] for axis in axes), x.dtype) for i, x in enumerate(results)]
        a, b = Layout((shape[-2], 1), (0, 0)), Layout((1, shape[-1]), (0, 0))
    if len(b.shape) == 1:
        b, *results = (x.with_axis(0) for x in (b, *results))
    if len(a.shape) == 1:
        a, *results = (x.with_axis(1) for x in (a, *results))
    *batch, m, n = results[0].shape
    k = a.shape[-1]
    layouts = [*results, a.spread_to((*batch, m, k)), b.transposed().spread_to((*batch, n, k))]

    sizes, batch_strides, outer = _batch_of(tuple(batch), layouts)
    out, c, *extras, left, right = [
        Operand(x.strides[-2], x.strides[-1], strides, x.dtype).sized(x.shape[-2], x.shape[-1])
        for x, strides in zip(layouts, batch_strides, strict=True)
    ]
    rest = tuple(extras), signature.function, (0, signature.packed), outer, signature.batch_invariant
    return Problem(m, n, k, sizes, left, right, out, c, *rest)


def _batch_of(shape: Sizes, layouts: Sequence[Layout]) -> tuple[Sizes, Iterable[Sizes], tuple[Axis, ...]]:
    """The sizes of BATCH_RANK axes, each layout's strides along them, and the axes that are left, in bytes."""
    empty = 0 in layouts[0].shape
    if empty or not shape:
        return (int(not empty), *_ONES[1:]), [_ZEROS] * len(layouts), ()
    axes = _merged_axes(shape, layouts)
    outer = sorted(axes)[: max(len(axes) - BATCH_RANK, 0)]
    axes = [axis for axis in axes if axis not in outer]
    sizes, strides = zip(*axes, *[Axis(1, (0,) * len(layouts))] * (BATCH_RANK - len(axes)), strict=True)
    in_bytes = [
        Axis(axis.size, tuple(stride * x.itemsize for stride, x in zip(axis.strides, layouts, strict=True)))
        for axis in outer
    ]
    return sizes, zip(*strides, strict=True), tuple(in_bytes)


def _merged_axes(shape: Sizes, layouts: Sequence[Layout]) -> list[Axis]:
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
