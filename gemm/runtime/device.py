"""A GPU through the CUDA driver: its context, its properties and the kernels loaded on it."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

from cuda.bindings import driver

from gemm.errors import CudaError, NoGpuError, integer
from gemm.kernels.gpu import Gpu
from gemm.kernels.program import PRODUCT, Launch
from gemm.runtime import cache as cubins
from gemm.runtime import compiling

LEAST_DRIVER = 13000
LEAST_CAPABILITY = 75

_NO_GPU = (driver.CUresult.CUDA_ERROR_NO_DEVICE, driver.CUresult.CUDA_ERROR_STUB_LIBRARY)
_devices: dict[int, "Device"] = {}
_devices_lock = threading.Lock()


def checked(result: tuple[Any, ...]) -> Any:
    """The value that a driver call returned beside its status."""
    if status := result[0]:
        if status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:  # nothing here precedes cuInit, so this is a child
            raise NoGpuError("CUDA cannot run in a child forked after its parent used it: use the 'spawn' start method")
        error = MemoryError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else CudaError
        raise error(f"{status.name}: {driver.cuGetErrorString(status)[1].decode()}")
    return result[-1]


@cache
def device_count() -> int:
    """0 on a machine with no NVIDIA GPU. A GPU that is there but cannot be used is an error."""
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:  # there is no driver library
        return 0
    if status in _NO_GPU:
        return 0
    if status and status != driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:
        raise NoGpuError(f"the NVIDIA driver cannot start ({status.name}): check that nvidia-smi works")
    checked((status,))
    if (version := checked(driver.cuDriverGetVersion())) < LEAST_DRIVER:
        raise NoGpuError(f"the NVIDIA driver offers CUDA {version // 1000}, not 13: install driver 580 or newer")
    return int(checked(driver.cuDeviceGetCount()))


def get_device(index: int | None = None) -> "Device":
    """By default, the device whose context is current, or else the first."""
    if index in _devices:
        return _devices[index]
    if not device_count():
        raise NoGpuError("this needs an NVIDIA GPU with driver 580 or newer, and none was found")
    if index is None:
        index = int(checked(driver.cuCtxGetDevice())) if int(checked(driver.cuCtxGetCurrent())) else 0
    index = integer("device", index, 0, device_count() - 1)
    with _devices_lock:
        if index not in _devices:
            _devices[index] = Device(index)
        return _devices[index]


def device_of(pointer: int) -> int:
    """The index of the device that has this memory. A null pointer is the default device's."""
    if not pointer or not device_count():
        return get_device().index
    return int(
        checked(driver.cuPointerGetAttribute(driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pointer))
    )


@contextmanager
def outside_capture() -> Iterator[None]:
    """Allows this thread the calls that a graph capture in progress would forbid."""
    before = checked(
        driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    )
    try:
        yield
    finally:
        driver.cuThreadExchangeStreamCaptureMode(before)


class Device:
    """`with device:` makes its primary context current, the one that PyTorch, CuPy and JAX use."""

    def __init__(self, index: int) -> None:
        self.index = index
        self._handle = handle = checked(driver.cuDeviceGet(index))

        def attribute(name: str) -> int:
            which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(checked(driver.cuDeviceGetAttribute(which, handle)))

        self.gpu = Gpu(
            name=checked(driver.cuDeviceGetName(256, handle)).split(b"\0")[0].decode(),
            capability=10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
            sms=attribute("MULTIPROCESSOR_COUNT"),
            megahertz=attribute("CLOCK_RATE") // 1000,
            gigabytes_per_second=max(
                attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") // 4_000_000, 1
            ),
            shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        )
        if self.gpu.capability < LEAST_CAPABILITY:
            raise NoGpuError(f"{self.gpu.name} is {self.gpu.arch}: CUDA 13 needs sm_{LEAST_CAPABILITY} or newer")
        self._kernels: dict[str, Any] = {}  # by source, and never unloaded: a captured graph may still launch one
        self._loading: dict[str, threading.Lock] = defaultdict(threading.Lock)

    @cached_property
    def context(self) -> Any:
        """Made on first use: a context takes hundreds of megabytes, and describing the GPU needs none."""
        return checked(driver.cuDevicePrimaryCtxRetain(self._handle))

    def __enter__(self) -> "Device":
        checked(driver.cuCtxPushCurrent(self.context))
        return self

    def __exit__(self, *_: object) -> None:
        checked(driver.cuCtxPopCurrent())

    def occupancy(self, source: str, name: str) -> tuple[int, int]:
        """The fewest blocks that fill the GPU with this kernel, and the threads in each."""
        with self:
            result = driver.cuOccupancyMaxPotentialBlockSize(self.kernel(source, name), None, 0, 0)
        threads = checked(result)
        return result[1], threads

    def kernels(self, launches: Sequence[Launch]) -> list[Any]:
        """The CUfunction of each. Those that the cache lacks are compiled side by side."""
        if new := [launch for launch in launches if launch.source not in self._kernels]:
            with outside_capture():  # the garbage collector may run meanwhile, and free another library's memory
                compiling.provide([x.source for x in sorted(new, key=lambda x: x.kernel != PRODUCT)], self.gpu)
        return [self.kernel(launch.source, launch.kernel) for launch in launches]

    def kernel(self, source: str, name: str) -> Any:
        """The CUfunction, compiled and loaded on first use."""
        if source not in self._kernels:
            with self._loading[source], self, outside_capture():
                self._kernels[source] = self._kernels.get(source) or self._load(source, name)
        return self._kernels[source]

    def _load(self, source: str, name: str) -> Any:
        module = checked(driver.cuModuleLoadData(cubins.cubin(source, self.gpu.target)))
        function, attributes = checked(driver.cuModuleGetFunction(module, name.encode())), driver.CUfunction_attribute
        static = checked(driver.cuFuncGetAttribute(attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))
        most = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute(function, most, self.gpu.shared_bytes - static))
        return function
