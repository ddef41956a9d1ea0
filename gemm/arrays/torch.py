"""PyTorch tensors."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad

from gemm.arrays.base import Kind
from gemm.arrays.device_array import DeviceArray
from gemm.fusion.lowering import numpy_dtype
from gemm.layout import Layout

_guards = torch._C._dynamo.guards
_PLAIN = frozenset((Tensor, torch.nn.Parameter))

# The public current_stream() takes 5 microseconds. A build without CUDA has neither.
current_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0)


def same_metadata(x: Tensor) -> Callable[[Any], bool]:
    """torch.compile's own test of type, dispatch keys, dtype, device, requires_grad, shape and strides, in C++."""
    sizes, strides = [list(x.shape)], [list(x.stride())]
    return _guards.TensorGuards(x, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check


class Torch(Kind):
    to_float32 = "use .float()"
    to_device = "use .cuda()"
    orders_memory = True
    out_of_memory = torch.cuda.OutOfMemoryError

    pointer = staticmethod(Tensor.data_ptr)  # type: ignore[assignment]
    written = staticmethod(torch._C._increment_version)  # type: ignore[assignment]

    def matcher(self, x: Any) -> Callable[[Any], bool] | None:
        if type(x) not in _PLAIN or x.is_neg():
            return None
        matches = same_metadata(x)
        return (lambda other: matches(other) and not is_grad_enabled()) if x.requires_grad else matches

    def short_stream(self, device: int) -> int | None:
        return None if forward_ad._current_level >= 0 else current_stream(device)

    def route(self, x: Any, job: Any) -> Callable[[Any], Any] | None:
        if not (is_traced(x) or self.tracks_gradient(x)):
            return None
        from gemm.torch.operator import run_job

        return run_job

    def is_on_host(self, x: Any) -> bool:
        return bool(x.is_cpu)

    def to_numpy(self, x: Any) -> np.ndarray:
        if x.dtype == torch.bfloat16:
            return self.to_numpy(x.detach().view(torch.int16)).view(numpy_dtype("bfloat16"))
        return _dense(x, "a tensor").detach().resolve_conj().numpy()  # type: ignore[no-any-return]

    def from_numpy(self, x: np.ndarray) -> Any:
        if x.dtype.name == "bfloat16":
            return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(x)

    def tracks_gradient(self, x: Any) -> bool:
        return bool(x.requires_grad and is_grad_enabled()) or forward_ad.unpack_dual(x).tangent is not None

    def borrow(self, x: Any, name: str, stream: int | None) -> DeviceArray:
        if not x.is_cuda:
            raise TypeError(f"{name} is on {x.device}, not on an NVIDIA GPU: {self.to_device}")
        x, device = _dense(x, name), x.get_device()
        layout = Layout(tuple(x.shape), x.stride(), x.element_size())
        return DeviceArray(x.data_ptr(), layout, str(x.dtype).removeprefix("torch."), device, current_stream(device), x)

    def using(self, device: int, stream: int) -> AbstractContextManager[Any]:
        legacy = stream in (0, 1)
        chosen = torch.cuda.default_stream(device) if legacy else torch.cuda.ExternalStream(stream, device)
        return torch.cuda.stream(chosen)  # type: ignore[no-any-return]

    def empty(self, like: Any, layout: Layout, dtype: str, device: int, stream: int) -> tuple[Any, int]:
        if torch._C._cuda_getDevice() == device:  # what compiled graphs call, at half the cost of new_empty
            tensor = _guards._empty_strided_cuda(layout.shape, layout.strides, _DTYPES[dtype])
        else:
            tensor = like.new_empty(layout.shape, dtype=_DTYPES[dtype])
        return tensor, tensor.data_ptr()

    def scratch(self, like: Any, size: int, device: int, stream: int) -> tuple[Any, int]:
        return self.empty(like, Layout((size,), (1,), 1), "bool", device, stream)


def is_traced(x: Tensor) -> bool:
    """Whether an operation on `x` must go through PyTorch's dispatcher."""
    return bool(torch._C._len_torch_dispatch_stack() or torch.jit.is_tracing() or _is_wrapper(x))


def _is_wrapper(x: Tensor) -> bool:
    """Whether `x` stands for other tensors, as under vmap or in a subclass, and has no memory of its own."""
    return type(
        x
    ).__torch_dispatch__ is not Tensor.__torch_dispatch__ or torch._C._functorch.is_functorch_wrapped_tensor(x)


def _dense(x: Tensor, name: str) -> Tensor:
    """A tensor whose memory holds its values."""
    if x.layout != torch.strided or x.is_nested or _is_wrapper(x):
        raise TypeError(f"{name} is a {type(x).__name__} with layout {x.layout}: pass a plain dense tensor")
    if name == "out" and x.is_neg():
        raise ValueError("out is a lazily negated view: pass a plain tensor")
    return x.resolve_neg()


_DTYPES = {name: getattr(torch, name) for name in ("float32", "float16", "bfloat16", "int32", "bool")}
KIND = Torch()
