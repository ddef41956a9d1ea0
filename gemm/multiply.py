"""gemm.matmul: a short path for calls seen before, and the routes that everything else takes."""

import warnings
from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np

from gemm import reference
from gemm.arrays import KINDS, DeviceArray, Kind, kind_of
from gemm.call import MAX_CALLS, Call, prepare
from gemm.dispatch import Request
from gemm.errors import NoGpuWarning
from gemm.layout import Layout
from gemm.operands import Arrays, are_on_host, borrowed, check_dtype, check_writable, coefficients, given
from gemm.runtime import streams
from gemm.runtime.device import device_count, get_device
from gemm.shapes import check_out, result_shape
from gemm.tile import Tile

_NAMES = ("a", "b", "c", "out")
_ABSENT = (0, 0)
_seen: dict[Hashable, Call] = {}


def matmul(
    a: Any,
    b: Any,
    /,
    *,
    c: Any = None,
    alpha: float = 1.0,
    beta: float | None = None,
    out: Any = None,
    precision: str = "float32",
    tile: Tile | str | None = None,
    split_k: int | None = None,
    stream: Any = None,
) -> Any:
    """alpha * a @ b + beta * c on float32 arrays, with numpy.matmul's shapes.

    `c` broadcasts to the result and may be `out`; with it, `beta` defaults to 1. Returns `out` if given, else an array
    of a's kind. Device arrays are multiplied on `stream`, or on their framework's current stream, without waiting.
    """
    alpha, beta = coefficients(alpha, beta, c is not None)
    kind = KINDS[type(a)]
    read = kind.read
    (a_key, a_pointer), (b_key, b_pointer) = read(a), read(b)
    c_key, c_pointer = _ABSENT if c is None else read(c)
    out_key, out_pointer = _ABSENT if out is None else read(out)
    key = (a_key, b_key, c_key, out_key, precision, tile, split_k)
    try:
        call = _seen.get(key)
    except TypeError:  # an unhashable option, which Request names
        call = None
    if call is not None:
        current = kind.stream(call.device)
        if stream is None or streams.handle_of(stream) == current:
            if out is None:
                return call.run(kind, a, a_pointer, b_pointer, c_pointer, None, alpha, beta, current)
            call.run(kind, a, a_pointer, b_pointer, c_pointer, out_pointer, alpha, beta, current)
            kind.written(out)
            return out

    request, arrays = Request.of(precision, tile, split_k), {"a": a, "b": b} | given(c=c, out=out)
    if any(kind_of(x, name).tracks_gradient(x) for name, x in arrays.items()):
        from gemm.torch.autograd import differentiable

        return differentiable(arrays, alpha, beta, request, stream)
    if are_on_host(arrays):
        result = _on_host(kind, arrays, alpha, beta, request, stream)
    else:
        result = _on_device(arrays, alpha, beta, request, stream, None if None in key[:4] else key)
    if out is None:
        return result
    KINDS[type(out)].written(out)
    return out


def _on_device(arrays: Arrays, alpha: float, beta: float, request: Request, stream: Any, key: Hashable) -> Any:
    with borrowed(arrays, stream) as (site, views, keep):
        for name, view in views.items():
            check_dtype(name, arrays[name], view.dtype)
        if "out" in views:
            check_writable(views["out"])
        a, b, c, out = (views[name].layout if name in views else None for name in _NAMES)
        call = prepare(a, b, c, out, site.device, request)
        a, b, c, out = (views[name].pointer if name in views else None for name in _NAMES)
        result = call.run(site.kind, site.like, a, b, c or 0, out, alpha, beta, site.stream)
        keep(result)
    if key is not None:
        if len(_seen) >= MAX_CALLS:
            _seen.clear()
        _seen[key] = call
    return None if result is None else site.kind.export(result)


def _on_host(kind: Kind, arrays: Arrays, alpha: float, beta: float, request: Request, stream: Any) -> Any:
    host = {name: KINDS[type(x)].to_numpy(x) for name, x in arrays.items()}
    for name, x in host.items():
        if x.dtype != np.float32:
            check_dtype(name, arrays[name], str(x.dtype))
    a, b, c, out = (host.get(name) for name in _NAMES)
    shape = result_shape(a.shape, b.shape)
    if out is not None:
        check_writable(out)
        check_out(Layout(out.shape, out.strides), shape)
    if c is not None:
        Layout(c.shape, c.strides).broadcast_to(shape, "c")
    if not device_count():
        _warn_once()
        with np.errstate(over="ignore"):
            result = reference.product(a, b, c, alpha, beta).astype(np.float32)
        if out is not None:
            out[...] = result
        return kind.from_numpy(result)
    device, handle = get_device(), 0 if stream is None else streams.handle_of(stream)
    x, y = DeviceArray.from_numpy(a, device, handle), DeviceArray.from_numpy(b, device, handle)
    z = DeviceArray.from_numpy(c, device, handle) if beta else None
    call = prepare(x.layout, y.layout, z and z.layout, None, device, request)
    total = DeviceArray.empty(shape, device, handle)
    call.run(KINDS[DeviceArray], None, x.pointer, y.pointer, z.pointer if z else 0, total.pointer, alpha, beta, handle)
    return kind.from_numpy(total.to_numpy(out))


@cache
def _warn_once() -> None:
    warnings.warn("there is no NVIDIA GPU here, so gemm.matmul runs NumPy", NoGpuWarning, stacklevel=4)
