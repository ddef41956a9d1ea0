"""gemm.pack: a snapshot of a constant operand, with the work that every product would repeat on it done once."""

from dataclasses import replace
from typing import Any

from cuda.bindings import driver

from gemm.api.entry import entry
from gemm.calls.call import Call
from gemm.calls.host import host_view
from gemm.calls.packed import Packed
from gemm.calls.site import borrowed
from gemm.frameworks.device_array import DeviceArray
from gemm.frameworks.registry import framework_of
from gemm.kernels.families import FAMILIES
from gemm.kernels.program import WORKSPACE_ALIGNMENT
from gemm.problem.layout import Layout
from gemm.problem.problem import VECTOR_BYTES, Operand, ceil_div, round_up
from gemm.problem.signature import Signature, problem_of
from gemm.runtime.binding import copy
from gemm.runtime.calling import checked
from gemm.runtime.device import device_count, get_device
from gemm.runtime.executable import Executable, Values
from gemm.runtime.framework import Array
from gemm.runtime.view import View

LEAST_PADDED = 64  # a shorter line of the copy is not worth padding to whole vectors


@entry
def pack(b: Array, *, stream: Any = None) -> Packed:
    """Copies the k x n matrix `b` to keep, with its statistics and its split. Later changes to `b` are not seen."""
    call = Call(framework_of, {"b": b}, stream=stream)
    if getattr(b, "requires_grad", False):
        raise ValueError("b requires grad, and a packed operand is a constant: pass b.detach()")
    call.refuse_transformed("gemm.pack")
    if not call.is_on_host():
        return _pack_on_device(call)
    host = call.framework.to_numpy(b, "b")
    shape = _matrix_shape(call, host_view(host, host.shape))
    if not device_count():
        return Packed(host.copy(), 0, shape, host.nbytes)
    with get_device() as device:
        moved = DeviceArray.from_numpy(host, device, 0)
        checked(driver.cuStreamSynchronize(0))  # or pinned memory would be read after the caller has changed it
    return replace(pack(moved, stream=stream), from_host=True)


def _pack_on_device(call: Call) -> Packed:
    with borrowed(call) as site:
        source, device = site.views["b"], site.device
        (k, n), dtype, itemsize = _matrix_shape(call, source), source.layout.dtype, source.layout.itemsize
        by_rows = Operand(source.layout.strides[0], source.layout.strides[1]).sized(k, n).along_rows
        lines, width = (k, n) if by_rows else (n, k)
        pitch = round_up(width, VECTOR_BYTES // itemsize) if width >= LEAST_PADDED else max(width, 1)
        layout, line_bytes = Layout((k, n), (pitch, 1) if by_rows else (1, pitch), dtype), pitch * itemsize
        problem = problem_of(Signature(Layout.dense((2, k)), layout))
        program = next(filter(None, (family.packing(problem, device.gpu) for family in FAMILIES.values())), None)
        offset = round_up(lines * line_bytes, WORKSPACE_ALIGNMENT) if program else 0
        rows = ceil_div(offset + program.workspace_size, line_bytes) if program else lines
        whole, pointer = call.framework.empty(Layout.dense((rows, pitch), dtype), device.index, site.stream)
        site.kept.append(whole)
        copy(source.layout, source.pointer, layout, pointer, device, site.stream)
        if program:
            Executable(program, device).run(*Values(b=pointer, workspace=pointer + offset, stream=site.stream))
    return Packed(call.framework.corner(whole, lines, width, not by_rows), offset, (k, n), rows * line_bytes)


def _matrix_shape(call: Call, b: View) -> tuple[int, ...]:
    call.check_dtype("b", b.layout.dtype)
    if len(b.layout.shape) != 2:
        raise ValueError(f"b has shape {b.layout.shape}, and gemm.pack takes one k x n matrix")
    return b.layout.shape
