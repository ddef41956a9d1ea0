"""A GPU through the CUDA driver: its context, its properties and the kernels loaded on it."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

from cuda.bindings import driver

from gemm.errors import NoGpuError, integer
from gemm.kernels.gpu import Gpu
from gemm.kernels.program import PRODUCT, Launch
from gemm.runtime import cache as cubins
from gemm.runtime import compiling, identity, toolkit
from gemm.runtime.calling import checked, outside_capture

LEAST_DRIVER = 12  # CUDA's major version, which driver 525 began

_NO_GPU = (driver.CUresult.CUDA_ERROR_NO_DEVICE, driver.CUresult.CUDA_ERROR_STUB_LIBRARY)
_devices: dict[int, "Device"] = {}
_devices_lock = threading.Lock()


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
    if (offered := toolkit.driver_major()) < (needed := driver.CUDA_VERSION // 1000):  # the bindings' own
        remedy = toolkit.OLDER_DRIVER if offered >= LEAST_DRIVER else "install a newer one"
        raise NoGpuError(f"the NVIDIA driver offers CUDA {offered}, not {needed}: {remedy}")
    return int(checked(driver.cuDeviceGetCount()))


def get_device(index: int | None = None) -> "Device":
    """By default, the device whose context is current, or else the first."""
    if index in _devices:
        return _devices[index]
    if not device_count():
        raise NoGpuError("this needs an NVIDIA GPU and its driver, and none was found")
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


class Device:
    """`with device:` makes its primary context current, the one that PyTorch, CuPy and JAX use."""

    def __init__(self, index: int) -> None:
        self.index = index
        self._handle = handle = checked(driver.cuDeviceGet(index))
        self._described = identity.described(handle)
        self._kernels: dict[str, Any] = {}  # by source, and never unloaded: a captured graph may still launch one
        self._loading: dict[str, threading.Lock] = defaultdict(threading.Lock)

    @cached_property
    def context(self) -> Any:
        """Made on first use: a context takes hundreds of megabytes."""
        return checked(driver.cuDevicePrimaryCtxRetain(self._handle))

    @cached_property
    def findings(self) -> identity.Findings | None:
        with self, outside_capture():
            return identity.probed(self._described)

    @cached_property
    def gpu(self) -> Gpu:
        """No choice of kernel can come before the probe, so none depends on when that ran."""
        return identity.with_tensor_rate(self._described, self.findings)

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
                new.sort(key=lambda launch: not launch.kernel.startswith(PRODUCT))
                compiling.provide([launch.source for launch in new], self.gpu)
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
