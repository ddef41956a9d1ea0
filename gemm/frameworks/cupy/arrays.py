"""CuPy arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from types import SimpleNamespace

import cupy
from cupy import ndarray
from cupy.cuda import get_current_stream, get_device_id

from gemm.problem.dtypes import numpy_dtype
from gemm.problem.layout import Layout
from gemm.runtime import streams
from gemm.runtime.device import get_device
from gemm.runtime.framework import Array, Framework, Reader
from gemm.runtime.view import View

_described = attrgetter("shape", "strides", "dtype", "data.device_id")


class CuPy(Framework):
    name = "cupy"
    to_float32 = "use .astype(cupy.float32)"
    orders_memory = True

    def view(self, x: Array, name: str, stream: int | None) -> View:
        layout, device = Layout.of_bytes(x.shape, x.strides, x.dtype, name), x.data.device_id
        return View(x.data.ptr, layout, device, self.current_stream(device), x)

    def reader(self, x: Array) -> Reader | None:
        if type(x) is not ndarray:
            return None
        wanted = _described(x)
        return lambda other: other.data.ptr if type(other) is ndarray and _described(other) == wanted else None

    def current_stream(self, device: int) -> int:
        return get_current_stream(device).ptr  # type: ignore[no-any-return]

    @contextmanager
    def using(self, device: int, stream: int) -> Iterator[None]:
        external = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
        with cupy.cuda.Device(device), cupy.cuda.Stream.from_external(external):
            yield

    def empty(self, layout: Layout, device: int, stream: int) -> tuple[Array, int]:
        if get_device_id() != device:
            with cupy.cuda.Device(device):
                return self.empty(layout, device, stream)
        array = ndarray(layout.shape, numpy_dtype(layout.dtype))
        return array, array.data.ptr

    def scratch(self, size: int, device: int, stream: int) -> tuple[object, int]:
        with get_device(device):
            capturing = streams.is_capturing(stream)
        if capturing:  # CuPy's pool would hand the bytes out again between replays, so the graph must own them
            return super().scratch(size, device, stream)
        return self.empty(Layout((size,), (1,), "bool"), device, stream)


CUPY = CuPy()
