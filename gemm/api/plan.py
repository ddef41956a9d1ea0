"""gemm.plan: one problem bound to one kernel, with a workspace that the caller owns."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from gemm.api.entry import entry
from gemm.api.export import export
from gemm.base import memo
from gemm.base.untraced import untraced
from gemm.calls.call import Call, checked_epilogue
from gemm.calls.execution import replay_of
from gemm.calls.host import host_view
from gemm.calls.packed import Packed
from gemm.calls.site import Site, borrowed
from gemm.dispatch import candidates, choice
from gemm.dispatch.gpus import typical_gpu
from gemm.dispatch.request import Request
from gemm.errors import integer
from gemm.frameworks.registry import framework_of
from gemm.fusion.traced import Traced
from gemm.kernels.gpu import Gpu
from gemm.kernels.program import WORKSPACE_ALIGNMENT, Program
from gemm.kernels.simt.table import Tile
from gemm.problem.layout import Layout
from gemm.problem.signature import Signature, extra_name, problem_of
from gemm.problem.storage import Storage
from gemm.runtime.binding import Binding
from gemm.runtime.coefficients import ONE
from gemm.runtime.device import Device, get_device
from gemm.runtime.framework import POINTERS, Array, Framework
from gemm.runtime.replay import NO_EXTRAS, Replay
from gemm.runtime.view import View

_MAX_BINDINGS = 64


class Plan:
    """Made by `gemm.plan` and `gemm.tune`. Without a device, nothing is compiled or loaded."""

    def __init__(
        self, storage: Storage, request: Request, gpu: Gpu, device: Device | None, epilogue: Traced | None = None
    ) -> None:
        self.storage, self._gpu, self._device, self._epilogue = storage, gpu, device, epilogue
        problem, unfolded = storage.problem, problem_of(storage.signature).folded(vectors_only=True)
        self.config, self.reason, self.program = choice.choose(problem, gpu, request)
        # A batch that shares one operand runs as one tall matrix, unless a run brings a c that does not fold with it.
        self._configs, programs = {(problem.m, problem.n): self.config}, [self.program]
        if unfolded != problem and candidates.valid_configs(unfolded, gpu, request):
            self._configs[unfolded.m, unfolded.n], _, program = choice.choose(unfolded, gpu, request)
            programs.append(program)
        self._workspace_size = max(program.workspace_size for program in programs)
        self.sources = {source for program in programs for source in program.sources}
        self._bindings: dict[Signature, Binding] = {}
        self._replays: tuple[Replay, ...] = ()
        if device:
            device.kernels([launch for program in programs for launch in program.launches + program.without_product])

    @property
    def workspace_size(self) -> int:
        """Bytes of scratch memory that `run` needs."""
        return self._workspace_size

    @property
    def tile(self) -> Any:
        return self.config.tile

    @property
    def split_k(self) -> int:
        return self.config.split_k

    @property
    def precision(self) -> str:
        """The kernel's arithmetic. "float32" means f16x3 or bf16x6, as the guard decides on the GPU."""
        return self.config.precision

    @untraced
    def run(
        self,
        a: Array,
        b: Array,
        out: Array,
        *,
        c: Array = None,
        alpha: float = ONE,
        beta: float | None = None,
        epilogue_args: tuple[Any, ...] = NO_EXTRAS,
        workspace: Array = None,
        stream: Any = None,
    ) -> Array:
        """Enqueues the product on arrays in the stored shape, or on device pointers. Returns `out`."""
        for replay in self._replays:
            if replay.run(a, b, c, out, epilogue_args, workspace, alpha, beta, stream) is not None:
                return out
        named = {"a": a, "b": b, "c": c, "out": out, "workspace": workspace}
        self._run_checked(named, epilogue_args, alpha, beta, stream)
        return out

    @entry
    def _run_checked(self, named: dict[str, Array], extras: Any, alpha: Any, beta: Any, stream: Any) -> None:
        call = Call(_pointers_or_framework_of, *self._with_views(named, extras), alpha, beta, stream=stream)
        call.refuse_transformed("a plan")
        for name, x in call.arrays.items():
            if (framework := call.frameworks[name]).is_on_host(x):
                raise TypeError(f"{name} is on the host, and a plan runs on device memory: {framework.to_device}")
        with borrowed(call) as site:
            binding, values = self._binding(call, site), call.values(site.pointers, site.stream)
            if overlapped := binding.overlap(*values[:5]):
                raise ValueError(f"out overlaps {overlapped}: use gemm.matmul, which goes through a temporary")
            binding.executable.run(*values)
        call.frameworks["out"].written((named["out"],))
        if new := replay_of(call, binding, site):
            self._replays = memo.with_variant(self._replays, new)

    def export(self, folder: str | os.PathLike[str], name: str = "my_gemm") -> tuple[Path, Path]:
        """Writes `name`.h and `name`.c, which need only the CUDA driver, and returns their paths."""
        program = self._program_for(self.storage.signature._replace(c=self.storage.out))
        program = replace(program, workspace_size=self.workspace_size)
        return export(Path(folder), name, program, self.storage, self._gpu, str(self.config))

    def _loaded_on(self) -> Device:
        if self._device is None:
            get_device()
            raise ValueError(f"this plan is for {self._gpu.arch} in general: make one without arch= to run it")
        return self._device

    def _with_views(self, named: dict[str, Any], extras: Any) -> tuple[dict[str, Any], Traced | None, list[Any]]:
        """A pointer stands for the array that was planned, and as c, for one that is laid out like out."""
        device, storage, planned = self._loaded_on().index, self.storage, self.storage.signature
        function, extras = checked_epilogue(self._epilogue, extras)
        if len(extras) != len(planned.extras):
            raise ValueError(f"the plan was made with {len(planned.extras)} epilogue_args, and run got {len(extras)}")
        if self.workspace_size and named["workspace"] is None:
            raise ValueError(f"this plan needs a workspace of {self.workspace_size} bytes")
        if named["out"] is None or type(named["b"]) is Packed:
            raise TypeError("a plan needs an out, and takes no packed operand: use gemm.matmul")
        workspace = Layout.dense((self.workspace_size,), "bool")
        layouts = storage.stored | {"c": storage.out, "out": planned.out, "workspace": workspace}

        def seen(name: str, x: Any, layout: Layout | None) -> Any:
            if layout is None or not hasattr(x, "__index__") or hasattr(x, "__len__"):
                return x
            return View(integer(f"the pointer {name}", x, int(bool(layout.size)), 2**64 - 1), layout, device)

        extras = [seen(extra_name(i, True), *pair) for i, pair in enumerate(zip(extras, planned.extras, strict=True))]
        return {name: seen(name, x, layouts[name]) for name, x in named.items()}, function, extras

    def _binding(self, call: Call, site: Site) -> Binding:
        """Checks that the call's arrays are the plan's."""
        storage, device = self.storage, self._loaded_on()
        if site.device is not device:
            raise ValueError(f"the arrays are on GPU {site.device.index}, and the plan is for GPU {device.index}")
        if "workspace" in site.views:
            _check_workspace(site.views["workspace"], self.workspace_size)
        found = call.signature(site.views)
        if found.function != storage.function:
            types = ", ".join(storage.extra_types)
            raise TypeError(f"epilogue_args must have the types that the plan was made with: {types}")
        for name in storage.stored:
            storage.check(name, site.views[name].layout)
        signature = storage.signature._replace(c=found.c, extras=found.extras)
        if (binding := self._bindings.get(signature)) is None:
            binding = Binding(signature, self._program_for(signature), device)
            memo.remember(self._bindings, signature, binding, _MAX_BINDINGS)
        return binding

    def _program_for(self, signature: Signature) -> Program:
        """One whose kernels are loaded."""
        whole = problem_of(signature)
        for problem in (whole.folded(), whole.folded(vectors_only=True)):
            if config := self._configs.get((problem.m, problem.n)):
                program = candidates.program(problem, config, self._gpu)
                if self.sources.issuperset(program.sources):
                    return program
        shapes = ", ".join(f"{name} of shape {x.shape}" for name, x in signature.beside.items() if x)
        raise ValueError(f"the plan has no kernel that broadcasts {shapes}: make a plan with arrays like these")

    def __repr__(self) -> str:
        counts = Counter(launch.kernel for launch in self.program.launches or self.program.without_product)
        launches = ", ".join(name + f" ({count} times)" * (count > 1) for name, count in counts.items())
        return (
            f"Plan for {self.storage.problem} on {self._gpu.name}\n"
            f"  kernel     {self.config}\n"
            f"  why        {self.reason}\n"
            f"  launches   {launches or 'none'}\n"
            f"  workspace  {self.workspace_size:,} bytes"
        )


def _pointers_or_framework_of(x: Array, name: str) -> Framework:
    return POINTERS if type(x) is View else framework_of(x, name)


def _check_workspace(view: View, needed: int) -> None:
    size = view.layout.size * view.layout.itemsize
    if size < needed or view.layout.span != (0, size) or not view.writable:
        raise ValueError(f"workspace must be {needed} contiguous, writable bytes; it has {size}")
    if view.pointer % WORKSPACE_ALIGNMENT:
        raise ValueError(f"workspace must start at a multiple of {WORKSPACE_ALIGNMENT} bytes, not at {view.pointer:#x}")


@entry
def plan(
    m: int,
    n: int,
    k: int,
    *,
    trans_a: bool = False,
    trans_b: bool = False,
    lda: int | None = None,
    ldb: int | None = None,
    ldc: int | None = None,
    batch: int = 1,
    batch_strides: tuple[int, int, int] | None = None,
    precision: str = "float32",
    tile: Tile | str | None = None,
    split_k: int | None = None,
    batch_invariant: bool = False,
    epilogue: Any = None,
    epilogue_args: tuple[Any, ...] = (),
    device: int | None = None,
    arch: str | None = None,
) -> Plan:
    """Chooses, compiles and loads the kernel for an m x k by k x n product in row-major storage.

    `trans_a` means that A is stored k x m, and `trans_b` that B is stored n x k. Strides are in elements. With `arch`,
    such as "sm_90", the plan needs no GPU and serves to size, explain and export.
    """
    request = Request.of(precision, tile, split_k, batch_invariant)
    storage = Storage.of(m, n, k, trans_a, trans_b, lda, ldb, ldc, batch, batch_strides, request.batch_invariant)
    if arch is not None and device is not None:
        raise ValueError("give device or arch, not both")
    loaded_on = None if arch is not None else get_device(device)
    return plan_for(
        storage, request, loaded_on.gpu if loaded_on else typical_gpu(str(arch)), loaded_on, epilogue, epilogue_args
    )


def plan_for(
    storage: Storage, request: Request, gpu: Gpu, device: Device | None, epilogue: Any = None, epilogue_args: Any = ()
) -> Plan:
    """Of the epilogue's arguments, only dtypes and layouts are read."""
    call = Call(_pointers_or_framework_of, dict.fromkeys("ab", View(0, storage.out)), epilogue, epilogue_args)
    if call.function:
        views = {name: _view_anywhere(call, name) for name in call.extras if name in call.arrays}
        found = call.signature(views)
        storage = replace(storage, function=found.function, extras=found.extras, extra_types=call.extra_types(views))
    choice.note(storage.problem, request)
    return Plan(storage, request, gpu, device, call.function)


def _view_anywhere(call: Call, name: str) -> View:
    framework, x = call.frameworks[name], call.arrays[name]
    if framework.is_on_host(x):
        return host_view(host := framework.to_numpy(x, name), host.shape)
    return framework.view(x, name, None)
