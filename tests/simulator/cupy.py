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

    def matmul(a, b, out=None, **options):
        return (matmul._ops_register._default_func if options else core.matmul)(a, b, out=out)

    def tensordot(a, b, axes):
        a, b = (np.moveaxis(x, own, range(len(own))) for x, own in zip((a, b), axes, strict=True))
        rank, k = len(axes[0]), int(np.prod(a.shape[: len(axes[0])]))
        if a.shape[:rank] != b.shape[:rank]:
            raise ValueError("Axis dimension mismatch")
        m, n = (x.size // max(k, 1) for x in (a, b))
        return core.tensordot_core(a, b, None, m, n, k, a.shape[rank:] + b.shape[rank:])

    def tensordot_core(a, b, out, m, n, k, shape):
        return asarray(np.tensordot(a, b, [range((a.ndim + b.ndim - len(shape)) // 2)] * 2))

    linalg = SimpleNamespace(COMPUTE_TYPE_DEFAULT=1, COMPUTE_TYPE_FP32=4, COMPUTE_TYPE_TF32=7, compute_type=1)
    linalg.get_compute_type = lambda dtype: linalg.compute_type
    linalg.set_compute_type = lambda dtype, value: setattr(linalg, "compute_type", value)
    core = SimpleNamespace(matmul=np.matmul, tensordot_core=tensordot_core, _routines_linalg=linalg)
    matmul._ops_register = SimpleNamespace(_default_func=np.matmul)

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
        _core=core,
        matmul=matmul,
        dot=lambda a, b, out=None: a.dot(b, out),
        tensordot=tensordot,
        einsum=np.einsum,
        moveaxis=np.moveaxis,
        fuse=lambda function: function,
        ones=lambda shape, dtype: asarray(np.ones(shape, dtype)),
        broadcast_to=lambda x, shape: np.broadcast_to(x, shape, subok=True),
        lib=SimpleNamespace(
            stride_tricks=SimpleNamespace(as_strided=lambda *given: np.lib.stride_tricks.as_strided(*given, subok=True))
        ),
    )
    return cupy, cuda
