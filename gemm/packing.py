"""gemm.pack: a snapshot of a constant operand, with the work that every product would repeat on it done once."""

from dataclasses import dataclass
from typing import Any, NoReturn

from gemm.arrays import KINDS, DeviceArray, kind_of
from gemm.call import copy
from gemm.families import tensor
from gemm.job import dtype_of
from gemm.launch import WORKSPACE_ALIGNMENT
from gemm.layout import Layout
from gemm.operands import borrowed, check_dtype
from gemm.problem import ceil_div, matrix_strides, round_up
from gemm.runtime.device import device_count, get_device
from gemm.runtime.launcher import Launcher
from gemm.signature import Signature, problem_of

LEAST_SIDE = 64  # under this, padding to whole tiles would outweigh the operand


@dataclass(frozen=True, eq=False)
class Packed:
    """Stands for b in `gemm.matmul`."""

    _values: Any  # the float32 copy, at the start of the one allocation
    _ready: int  # bytes from there to the statistics and the split, or 0 where there are none
    shape: tuple[int, int]
    nbytes: int

    def __deepcopy__(self, memo: Any) -> "Packed":
        return self  # it never changes, and a copy of the values alone would lose what lies behind them

    def __reduce__(self) -> NoReturn:
        raise TypeError("a packed operand cannot be saved: save the array, and pack it after loading")

    def __repr__(self) -> str:
        return f"Packed(shape={self.shape}, nbytes={self.nbytes})"


def pack(b: Any, *, stream: Any = None) -> Packed:
    """Copies the k x n matrix `b` to keep, with its statistics and its split. Later changes to `b` are not seen."""
    kind = kind_of(b, "b")
    if kind.tracks_gradient(b) or getattr(b, "requires_grad", False):
        raise ValueError("b requires grad, and a packed operand is a constant: pass b.detach()")
    if kind.is_on_host(b):
        host = kind.to_numpy(b)
        check_dtype("b", b, dtype_of(host))
        if not device_count():
            return Packed(host.copy(), 0, _matrix_shape(host.shape), host.nbytes)
        packed = pack(DeviceArray.from_numpy(host, get_device(), 0), stream=stream)
        packed._values.from_host = True
        return packed

    with borrowed({"b": b}, stream) as site:
        source, gpu = site.views["b"], site.device.gpu
        check_dtype("b", b, source.dtype)
        k, n = _matrix_shape(source.shape)
        by_rows = matrix_strides(k, n, source.layout.strides[0], source.layout.strides[1], ()).along_rows
        lines, width = (k, n) if by_rows else (n, k)
        pitch = round_up(width, 4) if width >= LEAST_SIDE else max(width, 1)
        layout = Layout((k, n), (pitch, 1) if by_rows else (1, pitch))
        program = None
        if gpu.is_hopper and min(k, n) >= LEAST_SIDE:
            program = tensor.packing(problem_of(Signature(Layout.dense((2, k)), layout))[0], gpu)
        ready = round_up(4 * lines * pitch, WORKSPACE_ALIGNMENT) if program else 0
        rows = ceil_div(ready + program.workspace_size, 4 * pitch) if program else lines
        whole, pointer = site.kind.empty(
            site.like, Layout.dense((rows, pitch)), "float32", site.device.index, site.stream
        )
        site.kept.append(whole)
        copy((source.layout, source.pointer), (layout, pointer), "float32", site.device, site.stream)
        if program:
            Launcher(program, site.device).run(0, pointer, 0, 0, (), pointer + ready, 1.0, 0.0, site.stream)
    values = KINDS[type(whole)].corner(whole, lines, width, transposed=not by_rows)
    return Packed(values, ready, (k, n), 4 * rows * pitch)


def _matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    if len(shape) != 2:
        raise ValueError(f"b has shape {shape}, and gemm.pack takes one k x n matrix")
    return shape[0], shape[1]
