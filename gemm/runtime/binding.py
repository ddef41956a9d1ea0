"""A signature bound to a kernel on a device. `matmul` caches these, and a plan holds its own."""

from collections.abc import Callable, Sequence
from functools import cached_property

from gemm.base import memo
from gemm.dispatch import choice
from gemm.dispatch.choice import Choice
from gemm.dispatch.request import DEFAULT, Request
from gemm.kernels.common import map as elementwise
from gemm.kernels.families import family_of
from gemm.kernels.program import Program
from gemm.problem.function import copier
from gemm.problem.layout import Layout
from gemm.problem.overlap import Overlap
from gemm.problem.signature import Signature, problem_of
from gemm.runtime.device import Device
from gemm.runtime.executable import Executable, Extras, Values
from gemm.runtime.framework import Framework

_bindings = memo.shared()


class Binding:
    to_gather: Sequence[str] = ()  # the operands that must be copied, because the kernel needs a contiguous axis

    def __init__(self, signature: Signature, program: Program, device: Device, result: Layout | None = None) -> None:
        self.signature, self.program, self.device = signature, program, device
        self.result = result or signature.dense_out
        self._executable: Executable | None = None

    @property
    def executable(self) -> Executable:
        """Compiled and loaded on first use."""
        self._executable = self._executable or Executable(self.program, self.device)
        return self._executable

    @cached_property
    def overlap(self) -> Callable[[int, int, int, int, Extras], str | None]:
        return Overlap(self.signature).find

    @property
    def straight_run(self) -> Callable[..., None] | None:
        """The executable's `run`, if it can take the caller's arrays as they lie."""
        return None if self.to_gather else self.executable.run


class Allocating(Binding):
    """Chooses its own kernel, and takes from a framework the memory that a run needs."""

    def __init__(self, signature: Signature, device: Device, request: Request, lean: bool) -> None:
        self._request, self._lean = request, lean
        self.choice: Choice | None = None  # an elementwise function has none to make
        problem = problem_of(signature, result := signature.dense_out)
        if signature.a is None:
            program = elementwise.program(problem, device.occupancy)
        else:
            choice.note(problem := problem.folded(), request)
            self.choice = (choice.leanest if lean else choice.choose)(problem, device.gpu, request)
            program = self.choice.program
            if problem.flops and not family_of(self.choice.config.tile).any_strides:
                self.to_gather = [name for name, x in (("a", problem.a), ("b", problem.b)) if not x.has_unit_stride]
        super().__init__(signature, program, device, result)

    def run(self, framework: Framework, values: Values) -> None:
        """`values` has no workspace."""
        if self.signature.out and self.overlap(*values[:5]):
            return self._run_apart(framework, values)
        if self.to_gather:
            return self._run_gathered(framework, values)
        executable, workspace = self.executable, 0
        if size := self.program.workspace_size:
            try:
                _kept, workspace = framework.scratch(size, self.device.index, values.stream)
            except framework.out_of_memory:
                if self._lean:
                    raise
                return bind(self.signature, self.device, self._request, lean=True).run(framework, values)
        return executable.run(*values._replace(workspace=workspace))

    def _run_apart(self, framework: Framework, values: Values) -> None:
        """Writes to a temporary, because `out` overlaps an operand."""
        _kept, apart = framework.scratch(self.result.span[1], self.device.index, values.stream)
        self._with(self.signature._replace(out=None)).run(framework, values._replace(out=apart))
        copy(self.result, apart, self.signature.out or self.result, values.out, self.device, values.stream)

    def _run_gathered(self, framework: Framework, values: Values) -> None:
        signature, kept = self.signature, []
        for name in self.to_gather:
            given = getattr(signature, name)
            source = given.without_repeated_matrices()
            dense = Layout.dense(source.shape, source.dtype)
            kept.append(memory := framework.scratch(dense.span[1], self.device.index, values.stream))
            copy(source, getattr(values, name), dense, memory[1], self.device, values.stream)
            signature = signature._replace(**{name: dense.broadcast_to(given.shape, name)})  # type: ignore[arg-type]
            values = values._replace(**{name: memory[1]})  # type: ignore[arg-type]
        self._with(signature).run(framework, values)

    def _with(self, signature: Signature) -> "Allocating":
        return bind(signature, self.device, self._request, self._lean)


def bind(signature: Signature, device: Device, request: Request = DEFAULT, lean: bool = False) -> Allocating:
    """If `lean`, to the kernel that needs least workspace."""
    key = (signature, device, request, lean)
    return _bindings.get(key) or memo.remember(_bindings, key, Allocating(signature, device, request, lean))


def copy(source: Layout, start: int, target: Layout, to: int, device: Device, stream: int) -> None:
    """Between two arrays of one shape that do not overlap."""
    signature = Signature(None, None, out=target, extras=(source,), function=copier(source.dtype))
    bind(signature, device).executable.run(*Values(out=to, extras=(start,), stream=stream))
