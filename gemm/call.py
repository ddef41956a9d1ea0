"""A product on arrays of known layouts, prepared once and then run on pointers."""

from functools import lru_cache
from itertools import product
from typing import Any

from gemm import dispatch
from gemm.arrays import Kind
from gemm.dispatch import Request
from gemm.families import family_of
from gemm.layout import Layout, share_memory
from gemm.runtime.device import Device
from gemm.runtime.launcher import Launcher
from gemm.shapes import problem_of, result_shape

MAX_CALLS = 2048


class Overlap:
    """Tells from pointers whether writing `out` would change what is still to be read."""

    def __init__(self, a: Layout, b: Layout, c: Layout | None, out: Layout) -> None:
        self._layouts, self._out = {"a": a, "b": b, "c": c}, out
        self._a, self._b, self._c = a.nearness(out), b.nearness(out), c.nearness(out) if c else range(0)
        self._c_like_out = c is not None and c.broadcast_to(out.shape, "c") == out.broadcast_to(out.shape, "out")

    def find(self, a: int, b: int, c: int, out: int) -> str | None:
        """The name of an operand that `out` overlaps. `c` may be `out` itself."""
        if a - out in self._a or b - out in self._b or (c - out in self._c and not (c == out and self._c_like_out)):
            for (name, layout), pointer in zip(self._layouts.items(), (a, b, c), strict=True):
                in_place = name == "c" and pointer == out and self._c_like_out
                if layout and not in_place and share_memory(layout, self._out, pointer - out):
                    return name
        return None


class Call:
    def __init__(
        self, a: Layout, b: Layout, c: Layout | None, out: Layout | None, device: Device, request: Request, lean: bool
    ) -> None:
        self.device, self._device, self._request, self._lean = device.index, device, request, lean
        self._a, self._b, self._c = a, b, c
        self._shape = result_shape(a.shape, b.shape)
        self._out = out or Layout.dense(self._shape)
        problem, self._outer_axes = problem_of(a, b, c, self._out)
        problem, gpu = problem.folded(), device.gpu
        config = dispatch.leanest(problem, gpu, request) if lean else dispatch.choose(problem, gpu, request).config
        self._find_overlap = Overlap(a, b, c, self._out).find
        self._to_gather = [] if family_of(config.tile).ANY_STRIDES else [
            name for name, strides in (("a", problem.a), ("b", problem.b)) if not strides.has_unit_stride
        ]  # fmt: skip
        if not self._to_gather:
            program = dispatch.program(problem, config, gpu)
            self._workspace_size, self._launch = program.workspace_size, Launcher(program, device).run

    def run(
        self, kind: Kind, like: Any, a: int, b: int, c: int, out: int | None, alpha: float, beta: float, stream: int
    ) -> Any:
        """Returns a new array of `kind` if `out` is None. `like` is an array of that kind on the same device."""
        result = None
        if out is None:
            result, out = kind.empty(like, self._shape, "float32", self.device, stream)
        elif self._find_overlap(a, b, c, out):
            return self._run_apart(kind, like, a, b, c, out, alpha, beta, stream)
        if self._to_gather:
            self._run_gathered(kind, like, a, b, c, out, alpha, beta, stream)
            return result
        workspace = 0
        if self._workspace_size:
            try:
                _keep, workspace = kind.scratch(like, self._workspace_size, self.device, stream)
            except kind.out_of_memory:
                if self._lean:
                    raise
                self._variant(lean=True).run(kind, like, a, b, c, out, alpha, beta, stream)
                return result
        if not self._outer_axes:
            self._launch(a, b, c, out, workspace, alpha, beta, stream)
            return result
        for index in product(*(range(axis.size) for axis in self._outer_axes)):
            steps = zip(*(axis.strides for axis in self._outer_axes), strict=True)
            to_out, to_a, to_b, to_c = (4 * sum(i * s for i, s in zip(index, step, strict=True)) for step in steps)
            self._launch(a + to_a, b + to_b, c + to_c, out + to_out, workspace, alpha, beta, stream)
        return result

    def _variant(self, **changes: Any) -> "Call":
        same = {"a": self._a, "b": self._b, "c": self._c, "out": self._out, "lean": self._lean}
        return prepare(device=self._device, request=self._request, **(same | changes))

    def _run_apart(
        self, kind: Kind, like: Any, a: int, b: int, c: int, out: int, alpha: float, beta: float, stream: int
    ) -> None:
        dense = Layout.dense(self._shape)
        _keep, apart = kind.scratch(like, dense.span[1], self.device, stream)
        self._variant(out=dense).run(kind, like, a, b, c, apart, alpha, beta, stream)
        copy(dense, self._out, self._device).run(kind, like, 0, 0, apart, out, 0.0, 1.0, stream)

    def _run_gathered(
        self, kind: Kind, like: Any, a: int, b: int, c: int, out: int, alpha: float, beta: float, stream: int
    ) -> None:
        pointers, layouts, keep = {"a": a, "b": b}, {"a": self._a, "b": self._b}, []
        for name in self._to_gather:
            source = layouts[name].without_repeats()
            dense = Layout.dense(source.shape)
            keep.append(kind.scratch(like, dense.span[1], self.device, stream))
            copy(source, dense, self._device).run(kind, like, 0, 0, pointers[name], keep[-1][1], 0.0, 1.0, stream)
            pointers[name], layouts[name] = keep[-1][1], dense.broadcast_to(layouts[name].shape, name)
        self._variant(**layouts).run(kind, like, pointers["a"], pointers["b"], c, out, alpha, beta, stream)


@lru_cache(maxsize=MAX_CALLS)
def prepare(
    a: Layout, b: Layout, c: Layout | None, out: Layout | None, device: Device, request: Request, lean: bool = False
) -> Call:
    return Call(a, b, c, out, device, request, lean)


def copy(source: Layout, target: Layout, device: Device) -> Call:
    """A copy is a product with k = 0 whose c is the source."""
    a, b = Layout.dense((*target.shape[:-1], 0)), Layout.dense((0, *target.shape[-1:]))
    return prepare(a, b, source, target, device, Request())
