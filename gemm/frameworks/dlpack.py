"""Arrays of any other library, through DLPack or `__cuda_array_interface__`."""

import numpy as np

from gemm.frameworks.device_array import DeviceArray
from gemm.problem.dtypes import name_of
from gemm.problem.layout import Layout
from gemm.runtime import streams
from gemm.runtime.device import device_of, get_device
from gemm.runtime.framework import Array, Framework
from gemm.runtime.view import View

DLPACK_HOST = (1, 3)  # plain and pinned


class Protocols(Framework):
    name = "dlpack"

    def is_on_host(self, x: Array) -> bool:
        return not hasattr(x, "__cuda_array_interface__") and x.__dlpack_device__()[0] in DLPACK_HOST

    def to_numpy(self, x: Array, name: str) -> np.ndarray:
        return np.from_dlpack(x)

    def view(self, x: Array, name: str, stream: int | None) -> View:
        if type(x) is DeviceArray:
            return x.view
        return _from_interface(x, name) if hasattr(x, "__cuda_array_interface__") else from_dlpack(x, stream)

    def empty(self, layout: Layout, device: int, stream: int) -> tuple[Array, int]:
        array = DeviceArray.empty(layout, get_device(device), stream, last_stream=streams.LEGACY)
        return array, array.pointer

    def corner(self, x: DeviceArray, rows: int, cols: int, transposed: bool) -> Array:
        layout = x.view.layout._replace(shape=(rows, cols))
        return DeviceArray(x.view._replace(layout=layout.transposed() if transposed else layout))


def from_dlpack(x: Array, stream: int | None) -> View:
    from cuda.core.utils import StridedMemoryView

    with get_device(x.__dlpack_device__()[1]) as device:
        lent = StridedMemoryView.from_dlpack(x, stream or streams.LEGACY)
    layout = Layout.dense(lent.shape, name_of(lent.dtype))
    layout = layout._replace(strides=lent.strides or layout.strides)
    return View(lent.ptr, layout, device.index, stream or 0, lent, not lent.readonly)


def _from_interface(x: Array, name: str) -> View:
    interface = x.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError(f"{name} is a masked array: fill it first")
    (pointer, read_only), dtype = interface["data"], np.dtype(interface["typestr"])
    layout = Layout.of_bytes(tuple(interface["shape"]), interface.get("strides"), dtype, name)
    return View(pointer, layout, device_of(pointer), interface.get("stream"), x, not read_only)


DLPACK = Protocols()
