"""CuPy arrays."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import cupy
from cupy.cuda import get_current_stream, get_device_id

from gemm.arrays.base import Kind
from gemm.arrays.device_array import DeviceArray
from gemm.fusion.lowering import numpy_dtype
from gemm.layout import Layout
from gemm.runtime import streams
from gemm.runtime.device import get_device

_dtype = cache(numpy_dtype)
_described = attrgetter("shape", "strides", "dtype", "data.device_id")


class CuPy(Kind):
    to_float32 = "use .astype(cupy.float32)"
    orders_memory = True

    pointer = staticmethod(attrgetter("data.ptr"))  # type: ignore[assignment]

    def matcher(self, x: Any) -> Callable[[Any], bool] | None:
        if type(x) is not cupy.ndarray:
            return None
        wanted = _described(x)
        return lambda other: type(other) is cupy.ndarray and _described(other) == wanted

    def is_on_host(self, x: Any) -> bool:
        return False

    def borrow(self, x: Any, name: str, stream: int | None) -> DeviceArray:
        layout, device = Layout.of_bytes(x.shape, x.strides, x.itemsize, name), x.data.device_id
        return DeviceArray(x.data.ptr, layout, str(x.dtype), device, self.short_stream(device), x)

    def short_stream(self, device: int) -> int:
        return get_current_stream(device).ptr  # type: ignore[no-any-return]

    @contextmanager
    def using(self, device: int, stream: int) -> Iterator[None]:
        external = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
        with cupy.cuda.Device(device), cupy.cuda.Stream.from_external(external):
            yield

    def empty(self, like: Any, layout: Layout, dtype: str, device: int, stream: int) -> tuple[Any, int]:
        if get_device_id() != device:
            with cupy.cuda.Device(device):
                return self.empty(like, layout, dtype, device, stream)
        array = cupy.ndarray(layout.shape, _dtype(dtype))
        return array, array.data.ptr

    def scratch(self, like: Any, size: int, device: int, stream: int) -> tuple[Any, int]:
        with get_device(device):
            capturing = streams.is_capturing(stream)
        if capturing:  # CuPy's pool would hand the bytes out again between replays, so the graph must own them
            return super().scratch(like, size, device, stream)
        return self.empty(like, Layout((size,), (1,), 1), "bool", device, stream)


KIND = CuPy()
