"""An array on a GPU as the library sees it, and the one that it hands back where it knows no other kind."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from cuda.bindings import driver

from gemm.function import ITEMSIZES
from gemm.fusion.lowering import numpy_dtype
from gemm.layout import Layout
from gemm.reference import compact
from gemm.runtime import streams
from gemm.runtime.device import Device, checked, get_device
from gemm.runtime.memory import Memory, download

DLPACK_CUDA = 2


@dataclass(eq=False, slots=True, weakref_slot=True)
class DeviceArray:
    """Exports DLPack and `__cuda_array_interface__`."""

    pointer: int
    layout: Layout
    dtype: str
    device: int
    stream: int | None  # where its pending writes are, if anywhere
    owner: Any
    writable: bool = True
    from_host: bool = False  # a host array that gemm.pack moved here, so it may meet host arrays

    @classmethod
    def empty(
        cls, shape: tuple[int, ...], device: Device, stream: int, dtype: str = "float32", last_stream: int | None = None
    ) -> "DeviceArray":
        layout = Layout.dense(shape, ITEMSIZES[dtype])
        memory = Memory(layout.span[1], device, stream, last_stream)
        return cls(memory.pointer, layout, dtype, device.index, stream, memory)

    @classmethod
    def from_numpy(cls, x: np.ndarray, device: Device, stream: int) -> "DeviceArray":
        """A copy that keeps the order of the axes in memory, and keeps broadcast axes unexpanded."""
        core = compact(x)
        array = cls.empty((core.size,), device, stream, x.dtype.name)
        with device:
            checked(driver.cuMemcpyHtoDAsync(array.pointer, core.ctypes.data, core.nbytes, stream))
        layout = Layout.of_bytes(core.shape, core.strides, x.itemsize, "array")
        return replace(array, layout=layout.broadcast_to(x.shape, "array"))

    def to_numpy(self) -> np.ndarray:
        """Waits for this array, which must be dense, and copies it to the host."""
        with get_device(self.device):
            return download(self.pointer, np.empty(self.shape, numpy_dtype(self.dtype)), self.stream or 0)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "strides": tuple(stride * self.layout.itemsize for stride in self.layout.strides),
            "typestr": numpy_dtype(self.dtype).str,
            "data": (self.pointer, not self.writable),
            "stream": None if self.stream is None else self.stream or streams.LEGACY,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self.device

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        from cuda.core.utils import StridedMemoryView

        with get_device(self.device):
            if stream != -1 and self.stream is not None:
                streams.order(self.stream, stream or streams.LEGACY)
            return StridedMemoryView.from_cuda_array_interface(self, -1).__dlpack__(**options)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device})"
