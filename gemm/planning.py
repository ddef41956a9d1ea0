"""gemm.plan: one problem bound to one kernel, with a workspace that the caller owns."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gemm import dispatch, memo, recording
from gemm.arrays import KINDS, DeviceArray, kind_of
from gemm.dispatch import Choice, Request
from gemm.errors import integer
from gemm.fused import checked_epilogue
from gemm.fusion.traced import Traced
from gemm.hardware import Gpu, typical_gpu
from gemm.job import Job, Seen, pointers_of
from gemm.launch import WORKSPACE_ALIGNMENT, Program
from gemm.operands import borrowed, coefficients, given, refuse_gradients
from gemm.runtime.device import Device, get_device
from gemm.runtime.launcher import Launcher
from gemm.runtime.streams import handle_of
from gemm.shortcut import tests_for
from gemm.signature import Overlap, Signature
from gemm.storage import Storage
from gemm.tile import Tile

_ONE = 1.0
_NONE: tuple[Any, ...] = ()
_MISALIGNED = WORKSPACE_ALIGNMENT - 1
_MAX_BINDINGS = 64


class Plan:
    """Made by `gemm.plan` and `gemm.tune`."""

    def __init__(
        self, storage: Storage, choice: Choice, gpu: Gpu, device: Device | None, epilogue: Traced | None = None
    ) -> None:
        self.storage, (self.config, self.reason) = storage, choice
        self._gpu, self._device, self._epilogue = gpu, device, epilogue
        self._index = device.index if device else -1
        self.program = self._program_for(storage.signature)
        self._bindings: dict[Signature, tuple[Any, Any]] = {}
        self._variants: tuple[tuple[Any, ...], ...] = ()
        if device:
            self._binding(storage.signature, device)

    @property
    def workspace_size(self) -> int:
        """Bytes of scratch memory that `run` needs."""
        return self.program.workspace_size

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

    def run(
        self,
        a: Any,
        b: Any,
        out: Any,
        *,
        c: Any = None,
        alpha: float = _ONE,
        beta: float | None = None,
        epilogue_args: tuple[Any, ...] = (),
        workspace: Any = None,
        stream: Any = None,
    ) -> Any:
        """Enqueues the product on arrays in the stored shape, or on device pointers. Returns `out`."""
        if alpha is _ONE and beta is None:
            beta = 0.0 if c is None else 1.0
        else:
            alpha, beta = coefficients(alpha, beta, c is not None)
        for (
            is_a,
            is_b,
            is_out,
            is_c,
            is_workspace,
            read_extras,
            at,
            stream_on,
            written,
            launch,
            overlap,
        ) in self._variants:
            if (
                is_a(a)
                and is_b(b)
                and is_out(out)
                and (c is None if is_c is None else is_c(c))
                and (workspace is None if is_workspace is None else is_workspace(workspace))
            ):
                extras = read_extras(epilogue_args) if self._epilogue or epilogue_args is not _NONE else _NONE
                x, y, z, result = at(a), at(b), 0 if c is None else at(c), at(out)
                current, scratch = stream_on(self._index), 0 if workspace is None else at(workspace)
                if extras is None or current is None or scratch & _MISALIGNED or overlap(x, y, z, result, extras):
                    continue
                launch(x, y, z, result, extras, scratch, alpha, beta, current if stream is None else handle_of(stream))
                written((out,))
                return out

        function, arguments = checked_epilogue(self._epilogue, epilogue_args)
        binding = self._run_checked(
            Job({"a": a, "b": b, "out": out} | given(c=c), function, arguments, alpha, beta, stream=stream), workspace
        )
        kind = KINDS[type(out)]
        if tests := tests_for(kind, (a, b, out, c, workspace), arguments, self.storage.function.extra_bytes):
            self._variants = memo.with_variant(
                self._variants, (*tests, kind.pointer, kind.short_stream, kind.written, *binding)
            )
        kind.written((out,))
        return out

    def export(self, folder: str | os.PathLike[str], name: str = "my_gemm") -> tuple[Path, Path]:
        """Writes `name`.h and `name`.c, which need only the CUDA driver, and returns their paths."""
        from gemm.export import export

        signature = self.storage.signature
        program = self._program_for(signature._replace(c=self.storage.out))
        return export(Path(folder), name, program, self.storage, self._gpu, str(self.config))

    def _run_checked(self, job: Job, workspace: Any) -> tuple[Any, Any]:
        if self._device is None:
            get_device()
            raise ValueError(f"this plan is for {self._gpu.arch} in general: make one without arch= to run it")
        if self.workspace_size and workspace is None:
            raise ValueError(f"this plan needs a workspace of {self.workspace_size} bytes")
        wanted = self.storage.signature
        if len(job.extras) != len(wanted.extras):
            raise ValueError(
                f"the plan was made with {len(wanted.extras)} epilogue_args, and run got {len(job.extras)}"
            )
        arguments = job.arrays | given(workspace=workspace)
        arguments |= {
            name: x for name, x, array in zip(job.extra_names, job.extras, wanted.extras, strict=True) if array
        }
        pointers = {name: self._address(name, x) for name, x in arguments.items() if _is_address(x)}
        arrays = {name: x for name, x in arguments.items() if name not in pointers}
        refuse_gradients(arrays, "a plan")
        for name, x in arrays.items():
            if kind_of(x, name).is_on_host(x):
                raise TypeError(f"{name} is on the host, and a plan runs on device memory: {KINDS[type(x)].to_device}")
        if not arrays:
            return self._enqueue(job, pointers, {}, self._device, 0 if job.stream is None else handle_of(job.stream))
        with borrowed(arrays, job.stream) as site:
            if site.device is not self._device:
                raise ValueError(f"the arrays are on GPU {site.device.index}, and the plan is for GPU {self._index}")
            return self._enqueue(job, pointers, site.views, site.device, site.stream)

    def _enqueue(
        self, job: Job, pointers: dict[str, int], views: dict[str, DeviceArray], device: Device, stream: int
    ) -> tuple[Any, Any]:
        at = pointers | pointers_of(views)
        if (scratch := views.pop("workspace", None)) is not None:
            size = scratch.layout.size * scratch.layout.itemsize
            if size < self.workspace_size or scratch.layout.span != (0, size) or not scratch.writable:
                raise ValueError(f"workspace must be {self.workspace_size} contiguous, writable bytes; it has {size}")
        if at.get("workspace", 0) % WORKSPACE_ALIGNMENT:
            raise ValueError(
                f"workspace must start at a multiple of {WORKSPACE_ALIGNMENT} bytes, not at {at['workspace']:#x}"
            )
        signature = self._signature_of(job, pointers, views)
        launch, find_overlap = binding = self._binding(signature, device)
        operands = (at["a"], at["b"], at.get("c", 0), at["out"], job.words(at))
        if name := find_overlap(*operands):
            raise ValueError(f"out overlaps {name}: use gemm.matmul, which goes through a temporary")
        launch(*operands, at.get("workspace", 0), job.alpha, job.beta, stream)
        return binding

    def _signature_of(self, job: Job, pointers: Mapping[str, int], views: Mapping[str, DeviceArray]) -> Signature:
        """Pointers stand for arrays as the plan saw them; a pointer c is laid out like out."""
        storage, wanted = self.storage, self.storage.signature
        assumed = {
            name: Seen(layout, dtype)
            for name, layout, dtype in zip(job.extra_names, wanted.extras, storage.extra_types, strict=True)
            if layout
        }
        assumed["c"] = Seen(storage.out, "float32")
        found = job.signature({**{name: assumed[name] for name in pointers.keys() & assumed.keys()}, **views})
        if found.function != wanted.function:
            raise TypeError(
                f"epilogue_args must have the types that the plan was made with: {', '.join(storage.extra_types)}"
            )
        for name in views.keys() & {"a", "b", "out"}:
            storage.check(name, views[name].layout)
        return wanted._replace(c=found.c, extras=found.extras)

    def _address(self, name: str, value: Any) -> int:
        used = self.workspace_size if name == "workspace" else self.storage.stored.get(name, self.storage.out).size
        return integer(f"the pointer {name}", value, 1 if used else 0, 2**64 - 1)

    def _program_for(self, signature: Signature) -> Program:
        return dispatch.program(Storage.problem_for(signature), self.config, self._gpu)

    def _binding(self, signature: Signature, device: Device) -> tuple[Any, Any]:
        if (binding := self._bindings.get(signature)) is None:
            binding = (Launcher(self._program_for(signature), device).run, Overlap(signature).find)
            memo.remember(self._bindings, signature, binding, _MAX_BINDINGS)
        return binding

    def __repr__(self) -> str:
        launches = ", ".join(launch.kernel for launch in self.program.launches or self.program.without_product)
        return (
            f"Plan for {self.storage.problem} on {self._gpu.name}\n"
            f"  kernel     {self.config}\n"
            f"  why        {self.reason}\n"
            f"  launches   {launches or 'none'}\n"
            f"  workspace  {self.workspace_size:,} bytes"
        )


def _is_address(x: Any) -> bool:
    return hasattr(x, "__index__") and not hasattr(x, "__len__")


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
    epilogue: Any = None,
    epilogue_args: tuple[Any, ...] = (),
    device: int | None = None,
    arch: str | None = None,
) -> Plan:
    """Chooses, compiles and loads the kernel for an m x k by k x n product in row-major storage.

    `trans_a` means that A is stored k x m, and `trans_b` that B is stored n x k. Strides are in elements. With `arch`,
    such as "sm_90", the plan needs no GPU and serves to size, explain and export.
    """
    storage = Storage.of(m, n, k, trans_a, trans_b, lda, ldb, ldc, batch, batch_strides)
    request = Request.of(precision, tile, split_k)
    if arch is not None and device is not None:
        raise ValueError("give device or arch, not both")
    loaded_on = None if arch is not None else get_device(device)
    return plan_for(
        storage, request, loaded_on.gpu if loaded_on else typical_gpu(str(arch)), loaded_on, epilogue, epilogue_args
    )


def plan_for(
    storage: Storage, request: Request, gpu: Gpu, device: Device | None, epilogue: Any = None, epilogue_args: Any = ()
) -> Plan:
    """Without a device, nothing is compiled or loaded."""
    function, arguments = checked_epilogue(epilogue, epilogue_args)
    if function:
        storage = _with_epilogue(storage, Job({"a": None}, function, arguments))
    recording.note(storage.problem, request.precision)
    return Plan(storage, dispatch.choose(storage.problem, gpu, request), gpu, device, function)


def _with_epilogue(storage: Storage, job: Job) -> Storage:
    """Reads only dtype and layout from the job's extras."""
    seen: dict[str, Seen | DeviceArray] = {}
    for name, x in list(job.arrays.items())[1:]:
        if (kind := kind_of(x, name)).is_on_host(x):
            seen[name] = Seen.of_host(kind.to_numpy(x))
        else:
            seen[name] = kind.borrow(x, name, None)
    found = job.signature(seen)
    return replace(storage, function=found.function, extras=found.extras, extra_types=job.extra_types(seen))
