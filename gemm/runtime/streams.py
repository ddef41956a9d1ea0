"""Streams as integer handles: ordering them, and keeping memory alive behind them. A context must be current."""

import atexit
import os
import threading
from contextlib import suppress
from functools import cache
from queue import Queue
from typing import Any

from cuda.bindings import driver

from gemm.errors import CudaError, integer
from gemm.runtime.calling import checked, outside_capture
from gemm.runtime.device import Device

LEGACY = 1  # the protocols' name for stream 0
KEEPER = "gemm-keeper"  # the name of the thread that holds memory


def handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    if not hasattr(stream, "__index__"):
        raise TypeError(f"stream must be an integer handle or have __cuda_stream__, not {type(stream).__name__}")
    return integer("stream", stream, 0, 2**64 - 1)


def is_capturing(stream: int) -> bool:
    """The legacy stream never is, and the driver answers with an error for it while a blocking stream is."""
    return stream > LEGACY and bool(checked(driver.cuStreamIsCapturing(stream)))


def would_break_a_capture(stream: int) -> bool:
    """Whether it is the legacy stream, which waits for every blocking stream, while one of those is captured."""
    implicit = driver.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
    return stream <= LEGACY and bool(driver.cuStreamIsCapturing(stream)[0] == implicit)


def order(first: int, then: int) -> None:
    """Makes what comes next on `then` wait for all that is on `first`."""
    if (first or LEGACY) == (then or LEGACY) or is_capturing(first) != is_capturing(then):
        return
    if not (would_break_a_capture(first) or would_break_a_capture(then)):
        event = _recorded(first)
        checked(driver.cuStreamWaitEvent(then, event, 0))
        checked(driver.cuEventDestroy(event))


def hold(objects: object, stream: int, device: Device) -> None:
    """Keeps the objects, whose allocator knows nothing of the stream, until the stream has passed this point."""
    if not is_capturing(stream):
        event = _recorded(stream)
        try:
            _keeper().put((objects, event, device))
        except RuntimeError:  # Python starts no more threads, because it is about to exit
            _release(objects, event, device)


def _recorded(stream: int) -> Any:
    flags = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING | driver.CUevent_flags.CU_EVENT_BLOCKING_SYNC
    event = checked(driver.cuEventCreate(flags))
    checked(driver.cuEventRecord(event, stream))
    return event


@cache
def _keeper() -> Queue[tuple[object, Any, Device]]:
    """A daemon, so that it also serves threads that outlive the main one. It is idle before Python shuts down."""

    def serve() -> None:
        while True:
            try:
                _release(*queue.get())
            finally:
                queue.task_done()

    queue: Queue[tuple[object, Any, Device]] = Queue()
    threading.Thread(target=serve, name=KEEPER, daemon=True).start()
    atexit.register(queue.join)
    os.register_at_fork(after_in_child=lambda: atexit.unregister(queue.join))
    return queue


def _release(objects: object, event: Any, device: Device) -> None:
    with suppress(CudaError), device, outside_capture():  # the caller's next use of the device reports it
        driver.cuEventSynchronize(event)
        driver.cuEventDestroy(event)
