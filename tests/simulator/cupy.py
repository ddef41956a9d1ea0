"""As much of CuPy as the library and its tests use: NumPy arrays that tell a device and a pointer."""

import weakref
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np
from cuda.bindings.driver import CUstreamCaptureMode

from simulator.current import Current
from simulator.launches import array_at


def module(driver):
    """`cupy` and `cupy.cuda`."""
    current = Current()

    class ndarray(np.ndarray):
        __module__ = "cupy"

        def __new__(cls, shape, dtype):
            dtype, size = np.dtype(dtype), int(np.prod(shape))
            address = driver.allocate(size * dtype.itemsize, current.device)
            memory = array_at(address, dtype, (size,), (1,))
            weakref.finalize(memory.base, driver.cuMemFreeAsync, address, current.stream)
            return memory.reshape(shape).view(cls)

        @property
        def data(self):
            return SimpleNamespace(ptr=self.ctypes.data, device_id=driver.cuPointerGetAttribute(0, self.ctypes.data)[1])

        def get(self):
            driver.synchronize()
            return np.array(self)

    class Stream:
        def __init__(self, non_blocking=False, ptr=None):
            self.ptr = driver.cuStreamCreate(non_blocking)[1] if ptr is None else ptr

        @classmethod
        def from_external(cls, stream):
            return cls(ptr=stream.__cuda_stream__()[1])

        def __cuda_stream__(self):
            return 0, self.ptr

        def __enter__(self):
            self._setting = current.setting("stream", self.ptr)
            return self._setting.__enter__()

        def __exit__(self, *error):
            return self._setting.__exit__(*error)

        def begin_capture(self):
            driver.cuStreamBeginCapture(self.ptr, CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)

        def end_capture(self):
            graph = driver.cuStreamEndCapture(self.ptr)[1]
            return SimpleNamespace(launch=lambda: driver.cuGraphLaunch(graph, current.stream))

    def asarray(x):
        x = np.asarray(x)
        copy = ndarray(x.shape, x.dtype)
        copy[...] = x
        return copy

    cupy, cuda = ModuleType("cupy"), ModuleType("cupy.cuda")
    vars(cuda).update(
        Stream=Stream,
        Device=lambda index: current.setting("device", index),
        get_device_id=lambda: current.device,
        get_current_stream=lambda device=None: Stream(ptr=current.stream),
    )
    vars(cupy).update(
        __spec__=ModuleSpec("cupy", None),
        cuda=cuda,
        ndarray=ndarray,
        asarray=asarray,
        matmul=np.matmul,
        fuse=lambda function: function,
        ones=lambda shape, dtype: asarray(np.ones(shape, dtype)),
        broadcast_to=lambda x, shape: np.broadcast_to(x, shape, subok=True),
        lib=SimpleNamespace(
            stride_tricks=SimpleNamespace(as_strided=lambda *given: np.lib.stride_tricks.as_strided(*given, subok=True))
        ),
    )
    return cupy, cuda
