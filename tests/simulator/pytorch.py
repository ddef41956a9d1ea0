"""Makes PyTorch's CPU tensors stand for CUDA ones, by replacing what the library asks of PyTorch's CUDA runtime.

A tensor is on the first GPU, unless `placed` put it on another or on the host.
"""

import ctypes
import threading
from contextlib import contextmanager

import torch

HOST = -1
current = type("Current", (threading.local,), {"stream": 0})()
allocator = type("Allocator", (), {"largest": float("inf"), "count": 0, "in_flight": []})()


def placed(x, device):
    x.untyped_storage().simulated_device = device
    return x


def device_of(x):
    try:
        return getattr(x.untyped_storage(), "simulated_device", 0)
    except (NotImplementedError, RuntimeError):  # it has no memory of its own
        return 0


@contextmanager
def using(device, stream):
    before, current.stream = current.stream, stream
    try:
        yield
    finally:
        current.stream = before


def install(driver):
    from gemm.arrays import DeviceArray
    from gemm.arrays import torch as arrays
    from gemm.layout import Layout

    def empty(shape, strides, dtype, device):
        """Dirty, and not reused while work on it may be pending."""
        size = dtype.itemsize * torch.Size(shape).numel()
        if size > allocator.largest:
            raise torch.OutOfMemoryError("simulated")
        allocator.count += 1
        x = placed(torch.empty_strided(shape, strides, dtype=dtype), device)
        if dtype == torch.bool:  # a workspace
            x = placed(dirty(size), device).view(dtype).view(shape)
        ctypes.memset(x.data_ptr(), 0xFF, size)
        allocator.in_flight = [] if driver.is_idle() else [*allocator.in_flight, x]
        return x

    def same_metadata(x, same_metadata=arrays.same_metadata):
        matches, device = same_metadata(x), device_of(x)
        return lambda other: matches(other) and device_of(other) == device

    def borrow(self, x, name, stream):
        x = arrays._dense(x, name)
        layout = Layout(tuple(x.shape), x.stride(), x.element_size())
        return DeviceArray(x.data_ptr(), layout, str(x.dtype).removeprefix("torch."), device_of(x), current.stream, x)

    arrays.same_metadata, arrays.current_stream = same_metadata, lambda device: current.stream
    arrays.Torch.is_on_host = lambda self, x: device_of(x) == HOST
    arrays.Torch.borrow, arrays.Torch.using = borrow, staticmethod(using)
    arrays.Torch.empty = lambda self, like, layout, dtype, device, stream: (
        (x := empty(layout.shape, layout.strides, arrays._DTYPES[dtype], device)),
        x.data_ptr(),
    )


def dirty(size):
    """Bytes of 0xFF that start at a multiple of 256, as those of PyTorch's CUDA allocator do."""
    block = torch.full((size + 256,), 0xFF, dtype=torch.uint8)
    start = -block.data_ptr() % 256
    return block[start : start + size]
