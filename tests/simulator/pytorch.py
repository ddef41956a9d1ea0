"""Makes PyTorch's CPU tensors stand for CUDA ones, by replacing what the library asks of PyTorch's CUDA runtime.

A tensor is on the first GPU, unless `placed` put it on another or on the host.
"""

import ctypes

import torch

from simulator.current import Current

HOST = -1
current = Current()
allocator = type("Allocator", (), {"largest": float("inf"), "count": 0, "in_flight": []})()


def placed(x, device):
    x.untyped_storage().simulated_device = device
    return x


def device_of(x):
    try:
        return getattr(x.untyped_storage(), "simulated_device", 0)
    except (NotImplementedError, RuntimeError):  # it has no memory of its own
        return 0


def using(device, stream):
    return current.setting("stream", stream)


def install(driver):
    from gemm.frameworks.torch import private

    def empty_strided(shape, strides, dtype):
        """Dirty, and not reused while work on it may be pending."""
        size = dtype.itemsize * torch.Size(shape).numel()
        if size > allocator.largest:
            raise torch.OutOfMemoryError("simulated")
        allocator.count += 1
        x = torch._C._dynamo.guards._empty_strided_cpu(shape, strides, dtype)
        if dtype == torch.bool:  # a workspace
            x = dirty(size).view(dtype).view(shape)
        ctypes.memset(x.data_ptr(), 0xFF, size)
        allocator.in_flight = [] if driver.is_idle() else [*allocator.in_flight, x]
        return placed(x, current.device)

    def same_metadata(*tensors, same_metadata=private.same_metadata):
        matches, devices = same_metadata(*tensors), list(map(device_of, tensors))
        return lambda *others: matches(*others) and list(map(device_of, others)) == devices

    private.same_metadata, private.empty_strided = same_metadata, empty_strided
    private.current_stream, private.current_device = lambda device: current.stream, lambda: current.device
    private.on_device = lambda device: current.setting("device", device)

    from gemm.frameworks.torch import arrays, switch

    arrays.Tensors.is_on_host = lambda self, x: x.is_cpu and device_of(x) == HOST
    arrays.Tensors.device_of = lambda self, x: device_of(x) if x.is_cpu and device_of(x) != HOST else None
    arrays.Tensors.using = staticmethod(using)
    switch.BACKEND, switch.device_count = "CPU", lambda: 2


def dirty(size):
    """Bytes of 0xFF that start at a multiple of 256, as those of PyTorch's CUDA allocator do."""
    block = torch.full((size + 256,), 0xFF, dtype=torch.uint8)
    start = -block.data_ptr() % 256
    return block[start : start + size]
