"""Stream-ordered device memory, for arrays whose framework has no allocator that we can call."""

import sys
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn

import numpy as np
from cuda.bindings import driver

from gemm.errors import NoGpuError
from gemm.runtime import streams
from gemm.runtime.calling import checked, outside_capture
from gemm.runtime.device import Device

KEPT_BYTES = 512 << 20  # freed memory that the pool keeps for the next call

_unfreed: dict[Device, deque[tuple[int, int]]] = defaultdict(deque)  # pointers, and the streams to free them on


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
            with suppress(NoGpuError), self._device, outside_capture():  # a forked child has nothing to free
                _unfreed[self._device].append((self.pointer, self._last_stream))
                _free(_unfreed[self._device])


def allocate(size: int, device: Device, stream: int) -> int:
    """A pointer for cuMemFreeAsync. The device's context must be current."""
    return int(checked(driver.cuMemAllocFromPoolAsync(max(size, 1), _pool(device), stream)))


def upload(x: np.ndarray, pointer: int, stream: int) -> None:
    """Enqueues the copy of a host array that is one block. Pinned memory is read only when the stream gets there."""
    checked(driver.cuMemcpyHtoDAsync(pointer, x.ctypes.data, x.nbytes, stream))


def download(pointer: int, out: np.ndarray, stream: int) -> np.ndarray:
    """Fills a contiguous host array once the stream gets there, and waits. A context must be current."""
    checked(driver.cuMemcpyDtoHAsync(out.ctypes.data, pointer, out.nbytes, stream))
    checked(driver.cuStreamSynchronize(stream))
    return out


def _free(unfreed: deque[tuple[int, int]]) -> None:
    """An array may be dropped at any time, and what would break a graph capture just then is left for the next time."""
    for _ in range(len(unfreed)):
        with suppress(IndexError):  # another thread took it
            pointer, stream = unfreed.popleft()
            if streams.would_break_a_capture(stream):
                unfreed.append((pointer, stream))
            else:
                checked(driver.cuMemFreeAsync(pointer, stream))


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
