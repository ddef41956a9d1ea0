"""Streams as integer handles: ordering them, and keeping memory alive behind them. A context must be current."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from cuda.bindings import driver

from gemm.errors import integer
from gemm.runtime.device import Device, checked, outside_capture

LEGACY = 1  # the protocols' name for stream 0


def handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    if not hasattr(stream, "__index__"):
        raise TypeError(f"stream must be an integer handle or have __cuda_stream__, not {type(stream).__name__}")
    return integer("stream", stream, 0, 2**64 - 1)


def is_capturing(stream: int) -> bool:
    return bool(checked(driver.cuStreamIsCapturing(stream)))


def order(first: int, then: int) -> None:
    """Makes what comes next on `then` wait for all that is on `first`."""
    if (first or LEGACY) != (then or LEGACY) and is_capturing(first) == is_capturing(then):
        event = _recorded(first)
        checked(driver.cuStreamWaitEvent(then, event, 0))
        checked(driver.cuEventDestroy(event))


def hold(objects: object, stream: int, device: Device) -> None:
    """Keeps the objects, whose allocator knows nothing of the stream, until the stream has passed this point."""
    if not is_capturing(stream):
        _keeper().submit(_release, objects, _recorded(stream), device)


def _recorded(stream: int) -> Any:
    flags = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING | driver.CUevent_flags.CU_EVENT_BLOCKING_SYNC
    event = checked(driver.cuEventCreate(flags))
    checked(driver.cuEventRecord(event, stream))
    return event


@cache
def _keeper() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "gemm-keeper")


def _release(objects: object, event: Any, device: Device) -> None:
    with device, outside_capture():
        driver.cuEventSynchronize(event)
        driver.cuEventDestroy(event)
