"""Calls to the CUDA driver: statuses as exceptions, launch configurations, and leave to call during a capture."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from cuda.bindings import driver

from gemm.base import memo
from gemm.errors import CudaError, NoGpuError

_STARTS_EARLY = [driver.CUlaunchAttribute()]
_STARTS_EARLY[0].id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
_STARTS_EARLY[0].value.programmaticStreamSerializationAllowed = 1


def checked(result: tuple[Any, ...]) -> Any:
    """The value that a driver call returned beside its status."""
    if status := result[0]:
        if status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:  # nothing here precedes cuInit, so this is a child
            raise NoGpuError("CUDA cannot run in a child forked after its parent used it: use the 'spawn' start method")
        error = MemoryError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else CudaError
        raise error(f"{status.name}: {driver.cuGetErrorString(status)[1].decode()}")
    return result[-1]


@lru_cache(maxsize=memo.MAX_ENTRIES)
def configuration(blocks: int, threads: tuple[int, int], shared_bytes: int, early: bool, stream: int) -> Any:
    """Of a launch. The driver only reads it, so shapes and threads may share one."""
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = *threads, 1
    config.sharedMemBytes, config.hStream = shared_bytes, stream
    if early:
        config.attrs, config.numAttrs = _STARTS_EARLY, 1
    return config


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
