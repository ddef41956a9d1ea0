"""What the library needs of a kind of array. The base class speaks DLPack and `__cuda_array_interface__`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from cuda.bindings import driver

from gemm.arrays.device_array import DeviceArray
from gemm.layout import Layout
from gemm.runtime import streams
from gemm.runtime.device import checked, get_device
from gemm.runtime.memory import Memory

DLPACK_HOST = (1, 3)  # plain and pinned


class Kind:
    to_float32 = "convert it to float32"
    to_device = "copy it to the GPU"
    orders_memory = False  # whether its allocator reuses memory only behind the work on its current stream
    out_of_memory: type[Exception] = MemoryError

    def matcher(self, x: Any) -> Callable[[Any], bool] | None:
        """A quick test that an array is like `x` in all but its pointer; None if `x` needs more than that."""
        return None

    def pointer(self, x: Any) -> int:
        """Of an array that passed a matcher."""
        raise NotImplementedError

    def short_stream(self, device: int) -> int | None:
        """The current stream, or None while the framework is in a mode that the short path would ignore."""
        return 0

    def route(self, x: Any, job: Any) -> Callable[[Any], Any] | None:
        """The framework's own way to run a product, where `x` is traced or differentiated."""
        return None

    def is_on_host(self, x: Any) -> bool:
        return not hasattr(x, "__cuda_array_interface__") and x.__dlpack_device__()[0] in DLPACK_HOST

    def to_numpy(self, x: Any) -> np.ndarray:
        """A host array's own memory."""
        return np.from_dlpack(x)

    def from_numpy(self, x: np.ndarray) -> Any:
        return x

    def tracks_gradient(self, x: Any) -> bool:
        return False

    def borrow(self, x: Any, name: str, stream: int | None) -> DeviceArray:
        """A view of a device array, for use on `stream`, or on its own stream if that is None."""
        if hasattr(x, "__cuda_array_interface__"):
            return _from_interface(x, name)
        return from_dlpack(x, stream)

    def using(self, device: int, stream: int) -> AbstractContextManager[Any]:
        """Makes `stream` the one that the allocator serves."""
        return nullcontext()

    def empty(self, like: Any, layout: Layout, dtype: str, device: int, stream: int) -> tuple[Any, int]:
        """A new array with this dense layout, and its pointer."""
        array = DeviceArray.empty(layout.shape, get_device(device), stream, dtype, last_stream=streams.LEGACY)
        return array, array.pointer

    def scratch(self, like: Any, size: int, device: int, stream: int) -> tuple[Any, int]:
        """Bytes that stay ours for the work that is on `stream` when the first value is dropped."""
        memory = Memory(size, get_device(device), stream)
        return memory, memory.pointer

    def corner(self, x: Any, rows: int, cols: int, transposed: bool) -> Any:
        """A view of the first rows and columns of a matrix that `empty` gave."""
        if not isinstance(x, DeviceArray):
            return x[:rows, :cols].T if transposed else x[:rows, :cols]
        layout = x.layout._replace(shape=(rows, cols))
        return replace(x, layout=layout.transposed() if transposed else layout)

    def written(self, arrays: tuple[Any, ...]) -> None:
        """Tells the framework that a kernel overwrites the arrays."""

    def export(self, result: Any) -> Any:
        """What `empty` gave, as the user gets it."""
        return result


def from_dlpack(x: Any, stream: int | None) -> DeviceArray:
    from cuda.core.utils import StridedMemoryView

    device = get_device(x.__dlpack_device__()[1])
    with device:
        view = StridedMemoryView.from_dlpack(x, stream or streams.LEGACY)
    layout = Layout.dense(view.shape, view.dtype.itemsize)
    layout = layout._replace(strides=view.strides or layout.strides)
    return DeviceArray(view.ptr, layout, str(view.dtype), device.index, stream or 0, view, not view.readonly)


def _from_interface(x: Any, name: str) -> DeviceArray:
    interface = x.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError(f"{name} is a masked array: fill it first")
    (pointer, read_only), dtype = interface["data"], np.dtype(interface["typestr"])
    layout = Layout.of_bytes(tuple(interface["shape"]), interface.get("strides"), dtype.itemsize, name)
    device = get_device().index
    if pointer:
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        device = int(checked(driver.cuPointerGetAttribute(ordinal, pointer)))
    return DeviceArray(pointer, layout, str(dtype), device, interface.get("stream"), x, not read_only)
