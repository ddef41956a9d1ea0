"""The array that the library hands back where it knows no other type."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from gemm.problem.dtypes import numpy_dtype
from gemm.problem.layout import Layout
from gemm.problem.reference import compact
from gemm.runtime import streams
from gemm.runtime.device import Device, get_device
from gemm.runtime.memory import Memory, download, upload
from gemm.runtime.view import View

DLPACK_CUDA, DLPACK_BFLOAT = 2, 4
_TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}  # in dlpack.h's structure, by the capsule's name


class DeviceArray:
    """Exports DLPack and `__cuda_array_interface__`."""

    def __init__(self, view: View) -> None:
        self.view, self.pointer, self.device = view, view.pointer, view.device or 0
        self.shape, self.dtype = view.layout.shape, view.layout.dtype

    @classmethod
    def empty(cls, layout: Layout, device: Device, stream: int, last_stream: int | None = None) -> "DeviceArray":
        memory = Memory(layout.span[1], device, stream, last_stream)
        return cls(View(memory.pointer, layout, device.index, stream, memory))

    @classmethod
    def from_numpy(cls, x: np.ndarray, device: Device, stream: int) -> "DeviceArray":
        """A copy that keeps the order of the axes in memory, and keeps broadcast axes unexpanded."""
        core = compact(x)
        block = cls.empty(Layout.dense((core.size,), x.dtype.name), device, stream)
        with device:
            upload(core, block.pointer, stream)
        layout = Layout.of_bytes(core.shape, core.strides, x.dtype, "an array")
        return cls(block.view._replace(layout=layout.broadcast_to(x.shape, "an array")))

    def to_numpy(self) -> np.ndarray:
        """Waits for this array, which must be dense, and copies it to the host."""
        with get_device(self.device):
            return download(self.pointer, np.empty(self.shape, numpy_dtype(self.dtype)), self.view.stream or 0)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if (dtype := numpy_dtype(self.dtype)).kind == "V":
            raise AttributeError(f"__cuda_array_interface__ cannot describe {self.dtype}: use from_dlpack")
        return self._interface(dtype.str)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self.device

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        from cuda.core.utils import StridedMemoryView

        typestr = "<u2" if self.dtype == "bfloat16" else numpy_dtype(self.dtype).str
        words = SimpleNamespace(__cuda_array_interface__=self._interface(typestr), owner=self)
        with get_device(self.device):
            if stream != -1 and self.view.stream is not None:
                streams.order(self.view.stream, stream or streams.LEGACY)
            exported = StridedMemoryView.from_cuda_array_interface(words, -1)
            capsule = exported.__dlpack__(**options)
        return _as_bfloat16(capsule) if self.dtype == "bfloat16" else capsule

    def _interface(self, typestr: str) -> dict[str, Any]:
        view = self.view
        return {
            "version": 3,
            "shape": self.shape,
            "strides": view.layout.byte_strides,
            "typestr": typestr,
            "data": (view.pointer, not view.writable),
            "stream": None if view.stream is None else view.stream or streams.LEGACY,
        }

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device})"


def _as_bfloat16(capsule: Any) -> Any:
    """cuda.core exports only NumPy's own dtypes."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    name = prototype(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    ctypes.c_uint8.from_address(tensor + _TYPE_CODE_OFFSETS[name]).value = DLPACK_BFLOAT
    return capsule
