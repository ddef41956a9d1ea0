"""A call on arrays of known layouts, prepared once and then run on pointers."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from gemm import dispatch, mapping, memo, recording
from gemm.arrays import Kind
from gemm.dispatch import Request
from gemm.families import Config, family_of
from gemm.function import ITEMSIZES, copier
from gemm.layout import Layout
from gemm.runtime.device import Device
from gemm.runtime.launcher import Extras, Launcher
from gemm.signature import Overlap, Signature, problem_of

_prepared = memo.shared()


class _Run(NamedTuple):
    """The arguments of Call.run, for the detours that change one and run again."""

    kind: Kind
    like: Any
    a: int
    b: int
    c: int
    out: int
    extras: Extras
    alpha: float
    beta: float
    stream: int


class Call:
    def __init__(self, signature: Signature, device: Device, request: Request, lean: bool) -> None:
        self.device, self._device, self._request, self._lean = device.index, device, request, lean
        self._signature, self._dense, self._dtype = signature, signature.dense_out, signature.function.result
        self.shape, self.result_bytes = self._dense.shape, self._dense.span[1]
        self.extra_bytes = signature.function.extra_bytes
        problem, self._outer_axes = problem_of(signature)
        self._find_overlap = Overlap(signature).find
        self._to_gather: list[str] = []
        self.config: Config | None = None
        self.microseconds = 0.0  # as the cost model has it
        if signature.a is None:
            program = mapping.program(problem, *device.occupancy(mapping.source(problem), mapping.KERNEL))
        else:
            problem, gpu = problem.folded(), device.gpu
            recording.note(problem, request.precision)
            config = dispatch.leanest(problem, gpu, request) if lean else dispatch.choose(problem, gpu, request).config
            program = dispatch.program(problem, config, gpu)
            self.config, self.microseconds = config, dispatch.predict(problem, config, gpu)
            if problem.flops and not family_of(config.tile).ANY_STRIDES:
                self._to_gather = [name for name in "ab" if not getattr(problem, name).has_unit_stride]
        self.launches = len(program.launches)
        self.workspace_size = 0 if self._to_gather else program.workspace_size
        self._launch = None if self._to_gather else Launcher(program, device).run

    def run(
        self,
        kind: Kind,
        like: Any,
        a: int,
        b: int,
        c: int,
        out: int | None,
        extras: Extras,
        alpha: float,
        beta: float,
        stream: int,
    ) -> Any:
        """Returns a new array of `kind` if `out` is None. `like` is an array of that kind on the same device."""
        result = None
        if out is None:
            result, out = kind.empty(like, self._dense, self._dtype, self.device, stream)
        elif self._find_overlap(a, b, c, out, extras):
            return self._run_apart(_Run(kind, like, a, b, c, out, extras, alpha, beta, stream))
        workspace = 0
        if self.workspace_size:
            try:
                _keep, workspace = kind.scratch(like, self.workspace_size, self.device, stream)
            except kind.out_of_memory:
                if self._lean:
                    raise
                leaner = prepare(self._signature, self._device, self._request, lean=True)
                leaner.run(kind, like, a, b, c, out, extras, alpha, beta, stream)
                return result
        if self._launch is None:
            self._run_gathered(_Run(kind, like, a, b, c, out, extras, alpha, beta, stream))
        elif self._outer_axes:
            for to_out, to_c, *to_extras, to_a, to_b in self._outer_offsets():
                moved = tuple(map(sum, zip(extras, to_extras, strict=True)))
                self._launch(a + to_a, b + to_b, c + to_c, out + to_out, moved, workspace, alpha, beta, stream)
        else:
            self._launch(a, b, c, out, extras, workspace, alpha, beta, stream)
        return result

    def _outer_offsets(self) -> Iterator[list[int]]:
        sizes = (ITEMSIZES[self._dtype], 4, *self.extra_bytes, 4, 4)
        for index in product(*(range(axis.size) for axis in self._outer_axes)):
            steps = list(zip(index, self._outer_axes, strict=True))
            yield [size * sum(i * axis.strides[array] for i, axis in steps) for array, size in enumerate(sizes)]

    def _variant(self, **layouts: Any) -> "Call":
        return prepare(self._signature._replace(**layouts), self._device, self._request, self._lean)

    def _run_apart(self, run: _Run) -> None:
        """Writes to a temporary, because `out` overlaps an operand."""
        _keep, apart = run.kind.scratch(run.like, self.result_bytes, self.device, run.stream)
        self._variant(out=self._dense).run(*run._replace(out=apart))
        target = (self._signature.out or self._dense, run.out)
        copy((self._dense, apart), target, self._dtype, self._device, run.stream)

    def _run_gathered(self, run: _Run) -> None:
        """Copies the operands that have no contiguous axis, for a kernel that needs one."""
        pointers, layouts, keep = {"a": run.a, "b": run.b}, {}, []
        for name in self._to_gather:
            given = getattr(self._signature, name)
            source = given.without_repeated_matrices()
            dense = Layout.dense(source.shape)
            keep.append(run.kind.scratch(run.like, dense.span[1], self.device, run.stream))
            copy((source, pointers[name]), (dense, keep[-1][1]), "float32", self._device, run.stream)
            pointers[name], layouts[name] = keep[-1][1], dense.broadcast_to(given.shape, name)
        self._variant(**layouts).run(*run._replace(a=pointers["a"], b=pointers["b"]))


def prepare(signature: Signature, device: Device, request: Request = dispatch.DEFAULT, lean: bool = False) -> Call:
    key = (signature, device, request, lean)
    return _prepared.get(key) or memo.remember(_prepared, key, Call(signature, device, request, lean))


def copy(source: tuple[Layout, int], target: tuple[Layout, int], dtype: str, device: Device, stream: int) -> None:
    """Between two arrays of one shape that do not overlap, each given by its layout and its pointer."""
    signature = Signature(None, None, out=target[0], extras=(source[0],), function=copier(dtype))
    prepare(signature, device).run(Kind(), None, 0, 0, 0, target[1], (source[1],), 1.0, 0.0, stream)
