"""Stream-ordered device memory, for arrays whose framework has no allocator that we can call."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

import numpy as np
from cuda.bindings import driver

from gemm.runtime.device import Device, checked, outside_capture

KEPT_BYTES = 512 << 20  # freed memory that the pool keeps for the next call


class Memory:
    """Usable on `stream` at once. Dropping it frees it behind the work on `last_stream`, by default the same."""

    pointer = 0

    def __init__(self, size: int, device: Device, stream: int, last_stream: int | None = None) -> None:
        self._device, self._last_stream = device, stream if last_stream is None else last_stream
        with device:
            self.pointer = allocate(size, device, stream)

    def __reduce__(self) -> NoReturn:
        raise TypeError("device memory cannot be pickled or copied: convert the array to your framework's first")

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.pointer and not is_finalizing():
            with self._device, outside_capture():
                checked(driver.cuMemFreeAsync(self.pointer, self._last_stream))


def allocate(size: int, device: Device, stream: int) -> int:
    """A pointer for cuMemFreeAsync. The device's context must be current."""
    return int(checked(driver.cuMemAllocFromPoolAsync(max(size, 4), _pool(device), stream)))


def download(pointer: int, out: np.ndarray, stream: int) -> np.ndarray:
    """Fills a contiguous host array once the stream gets there, and waits. A context must be current."""
    checked(driver.cuMemcpyDtoHAsync(out.ctypes.data, pointer, out.nbytes, stream))
    checked(driver.cuStreamSynchronize(stream))
    return out


@cache
def _pool(device: Device) -> Any:
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = device.index
    with outside_capture():
        pool = checked(driver.cuMemPoolCreate(properties))
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        checked(driver.cuMemPoolSetAttribute(pool, threshold, driver.cuuint64_t(KEPT_BYTES)))
    return pool
