"""gemm.plan: one problem bound to one kernel, with a workspace that the caller owns."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from gemm import dispatch
from gemm.arrays import KINDS, DeviceArray, kind_of
from gemm.call import Overlap
from gemm.dispatch import Choice, Request
from gemm.errors import integer
from gemm.hardware import Gpu, typical_gpu
from gemm.launch import WORKSPACE_ALIGNMENT
from gemm.layout import Layout
from gemm.operands import Arrays, borrowed, check_dtype, check_writable, coefficients, given
from gemm.runtime import streams
from gemm.runtime.device import Device, get_device
from gemm.runtime.launcher import Launcher
from gemm.storage import Storage
from gemm.tile import Tile

_MAX_BINDINGS = 64
_NAMES = ("a", "b", "out", "c", "workspace")
_ABSENT = (0, 0)


class _Binding(NamedTuple):
    """What one combination of argument layouts needs at run time."""

    launch: Any
    find_overlap: Any


class Plan:
    """Made by `gemm.plan` and `gemm.tune`."""

    def __init__(self, storage: Storage, choice: Choice, gpu: Gpu, device: Device | None) -> None:
        self._storage, self._choice, self._gpu, self._device = storage, choice, gpu, device
        self._program = dispatch.program(storage.problem(), choice.config, gpu)
        self._by_c: dict[Layout | None, _Binding] = {}
        self._seen: dict[Hashable, _Binding] = {}
        if device:
            self._binding(None)

    @property
    def workspace_size(self) -> int:
        """Bytes of scratch memory that `run` needs."""
        return self._program.workspace_size

    @property
    def tile(self) -> Any:
        return self._choice.config.tile

    @property
    def split_k(self) -> int:
        return self._choice.config.split_k

    @property
    def precision(self) -> str:
        """The kernel's arithmetic. "float32" means f16x3 or bf16x6, as the guard decides on the GPU."""
        return self._choice.config.precision

    def run(
        self,
        a: Any,
        b: Any,
        out: Any,
        *,
        c: Any = None,
        alpha: float = 1.0,
        beta: float | None = None,
        workspace: Any = None,
        stream: Any = None,
    ) -> Any:
        """Enqueues out = alpha * a @ b + beta * c on arrays in the stored shape or on device pointers."""
        alpha, beta = coefficients(alpha, beta, c is not None)
        kind = KINDS[type(out)]
        read = kind.read
        (a_key, a_pointer), (b_key, b_pointer), (out_key, out_pointer) = read(a), read(b), read(out)
        c_key, c_pointer = _ABSENT if c is None else read(c)
        workspace_key, scratch = _ABSENT if workspace is None else read(workspace)
        key = (a_key, b_key, out_key, c_key, workspace_key)
        if (binding := self._seen.get(key)) is None:
            arguments = {"a": a, "b": b, "out": out} | given(c=c, workspace=workspace)
            self._run_checked(arguments, alpha, beta, stream, None if None in key else key)
        else:
            handle = kind.stream(self._device.index) if stream is None else streams.handle_of(stream)  # type: ignore[union-attr]
            self._enqueue(binding, a_pointer, b_pointer, out_pointer, c_pointer, scratch, alpha, beta, handle)
        kind.written(out)
        return out

    def _enqueue(
        self, binding: _Binding, a: int, b: int, out: int, c: int, workspace: int, alpha: float, beta: float, stream: int
    ) -> None:
        launch, find_overlap = binding
        if name := find_overlap(a, b, c, out):
            raise ValueError(f"out overlaps {name}: use gemm.matmul, which goes through a temporary")
        if workspace % WORKSPACE_ALIGNMENT:
            raise ValueError(f"workspace must start at a multiple of {WORKSPACE_ALIGNMENT} bytes, not at {workspace:#x}")
        launch(a, b, c, out, workspace, alpha, beta, stream)

    def _run_checked(self, arguments: Arrays, alpha: float, beta: float, stream: Any, key: Hashable) -> None:
        if self._device is None:
            get_device()
            raise ValueError(f"this plan is for {self._gpu.arch} in general: make one without arch= to run it")
        if self.workspace_size and "workspace" not in arguments:
            raise ValueError(f"this plan needs a workspace of {self.workspace_size} bytes")
        addresses = {name: x for name, x in arguments.items() if hasattr(x, "__index__") and not hasattr(x, "__len__")}
        pointers = {name: self._address(name, x) for name, x in addresses.items()}
        arrays = {name: x for name, x in arguments.items() if name not in pointers}
        for name, x in arrays.items():
            if kind_of(x, name).is_on_host(x):
                raise TypeError(f"{name} is on the host, and a plan runs on device memory: {KINDS[type(x)].to_device}")
            if KINDS[type(x)].tracks_gradient(x):
                raise ValueError(f"{name} requires grad, which a plan would drop: use gemm.matmul or torch.no_grad()")

        def enqueue(views: dict[str, DeviceArray], handle: int) -> None:
            for name, view in views.items():
                self._check(name, arrays[name], view)
                pointers[name] = view.pointer
            c = self._storage.layout("out") if "c" in addresses else views["c"].layout if "c" in views else None
            binding = self._binding(c)
            a, b, out, c_pointer, workspace = (pointers.get(name, 0) for name in _NAMES)
            self._enqueue(binding, a, b, out, c_pointer, workspace, alpha, beta, handle)
            if key is not None:
                _remember(self._seen, key, binding)

        if not arrays:
            return enqueue({}, 0 if stream is None else streams.handle_of(stream))
        with borrowed(arrays, stream) as (site, views, _):
            return enqueue(views, site.stream)

    def _address(self, name: str, value: Any) -> int:
        unused = not (self.workspace_size if name == "workspace" else self._storage.layout(name.replace("c", "out")).size)
        return integer(f"the pointer {name}", value, 0 if unused else 1, 2**64 - 1)

    def _check(self, name: str, x: Any, view: DeviceArray) -> None:
        if self._device and view.device != self._device.index:
            raise ValueError(f"{name} is on GPU {view.device}, and the plan is for GPU {self._device.index}")
        if name == "workspace":
            size = view.layout.size * view.layout.itemsize
            if size < self.workspace_size or view.layout.span != (0, size) or not view.writable:
                raise ValueError(f"workspace must be {self.workspace_size} writable bytes in a row; it has {size} bytes")
            return
        check_dtype(name, x, view.dtype)
        if name == "out":
            check_writable(view)
        if name != "c":
            self._storage.check(name, view.layout)

    def _binding(self, c: Layout | None) -> _Binding:
        if (binding := self._by_c.get(c)) is None:
            assert self._device is not None
            a, b, out = (self._storage.layout(name) for name in ("a", "b", "out"))
            program = dispatch.program(self._storage.problem(c), self._choice.config, self._gpu)
            binding = _Binding(Launcher(program, self._device).run, Overlap(a, b, c, out).find)
            _remember(self._by_c, c, binding)
        return binding

    def __repr__(self) -> str:
        launches = ", ".join(launch.kernel for launch in self._program.launches or self._program.without_product)
        return (
            f"Plan for {self._storage.problem()} on {self._gpu.name}\n"
            f"  kernel     {self._choice.config}\n"
            f"  why        {self._choice.reason}\n"
            f"  launches   {launches or 'none'}\n"
            f"  workspace  {self.workspace_size:,} bytes"
        )


def _remember(memo: dict[Any, _Binding], key: Hashable, binding: _Binding) -> None:
    if len(memo) >= _MAX_BINDINGS:
        memo.clear()
    memo[key] = binding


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
    device: int | None = None,
    arch: str | None = None,
) -> Plan:
    """Chooses, compiles and loads the kernel for an m x k by k x n product in row-major storage.

    `trans_a` means that A is stored k x m, and `trans_b` that B is stored n x k. Strides are in elements. With `arch`,
    such as "sm_90", the plan needs no GPU and serves to size and explain.
    """
    storage = Storage.of(m, n, k, trans_a, trans_b, lda, ldb, ldc, batch, batch_strides)
    request = Request.of(precision, tile, split_k)
    if arch is not None and device is not None:
        raise ValueError("give device or arch, not both")
    loaded_on = None if arch is not None else get_device(device)
    gpu = loaded_on.gpu if loaded_on else typical_gpu(str(arch))
    return Plan(storage, dispatch.choose(storage.problem(), gpu, request), gpu, loaded_on)
