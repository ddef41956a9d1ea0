"""Calls to the CUDA driver: their statuses as exceptions, and leave to make them during a graph capture."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver

from gemm.errors import CudaError, NoGpuError


def checked(result: tuple[Any, ...]) -> Any:
    """The value that a driver call returned beside its status."""
    if status := result[0]:
        if status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:  # nothing here precedes cuInit, so this is a child
            raise NoGpuError("CUDA cannot run in a child forked after its parent used it: use the 'spawn' start method")
        error = MemoryError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else CudaError
        raise error(f"{status.name}: {driver.cuGetErrorString(status)[1].decode()}")
    return result[-1]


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
