"""Stream-ordered device memory, for arrays whose framework has no allocator that we can call."""

import weakref
from functools import cache
from typing import Any

from cuda.bindings import driver

from gemm.runtime.device import Device, checked, outside_capture

KEPT_BYTES = 512 << 20  # freed memory that the pool keeps for the next call


class Memory:
    """Usable on `stream` at once. Dropping it frees it behind the work on `last_stream`, by default the same."""

    def __init__(self, size: int, device: Device, stream: int, last_stream: int | None = None) -> None:
        with device:
            self.pointer = int(checked(driver.cuMemAllocFromPoolAsync(max(size, 4), _pool(device), stream)))
        weakref.finalize(
            self, _free, self.pointer, device, stream if last_stream is None else last_stream
        ).atexit = False


def _free(pointer: int, device: Device, stream: int) -> None:
    with device, outside_capture():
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
