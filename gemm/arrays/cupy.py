"""CuPy arrays."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import cupy
from cupy.cuda import get_current_stream, get_device_id

from gemm.arrays.base import INDIRECT, Kind
from gemm.arrays.device_array import DeviceArray
from gemm.layout import Layout
from gemm.runtime import streams
from gemm.runtime.device import get_device


class CuPy(Kind):
    to_float32 = "use .astype(cupy.float32)"
    orders_memory = True

    def read(self, x: Any) -> tuple[Hashable, int]:
        if type(x) is not cupy.ndarray:
            return INDIRECT
        data = x.data
        return (x.shape, x.strides, x.dtype.str, data.device_id), data.ptr

    def is_on_host(self, x: Any) -> bool:
        return False

    def borrow(self, x: Any, name: str, stream: int | None) -> DeviceArray:
        layout, device = Layout.of_bytes(x.shape, x.strides, x.itemsize, name), x.data.device_id
        return DeviceArray(x.data.ptr, layout, str(x.dtype), device, self.stream(device), x)

    def stream(self, device: int) -> int:
        return get_current_stream(device).ptr  # type: ignore[no-any-return]

    @contextmanager
    def using(self, device: int, stream: int) -> Iterator[None]:
        external = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
        with cupy.cuda.Device(device), cupy.cuda.Stream.from_external(external):
            yield

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str, device: int, stream: int) -> tuple[Any, int]:
        if get_device_id() != device:
            with cupy.cuda.Device(device):
                return self.empty(like, shape, dtype, device, stream)
        array = cupy.ndarray(shape, dtype)
        return array, array.data.ptr

    def scratch(self, like: Any, size: int, device: int, stream: int) -> tuple[Any, int]:
        with get_device(device):
            capturing = streams.is_capturing(stream)
        if capturing:  # CuPy's pool would hand the bytes out again between replays, so the graph must own them
            return super().scratch(like, size, device, stream)
        return self.empty(like, (size,), "bool", device, stream)


KIND = CuPy()
