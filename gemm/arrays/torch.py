"""PyTorch tensors."""

from collections.abc import Hashable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad

from gemm.arrays.base import INDIRECT, Kind
from gemm.arrays.device_array import DeviceArray
from gemm.layout import Layout

_PLAIN = frozenset((Tensor, torch.nn.Parameter))


class Torch(Kind):
    to_float32 = "use .float()"
    to_device = "use .cuda()"
    orders_memory = True
    out_of_memory = torch.cuda.OutOfMemoryError

    def __init__(self) -> None:
        self.written = torch.autograd.graph.increment_version  # type: ignore[method-assign]
        if hasattr(torch._C, "_cuda_getCurrentRawStream"):  # the public current_stream() takes 5 microseconds
            self.stream = torch._C._cuda_getCurrentRawStream  # type: ignore[method-assign]

    def read(self, x: Any) -> tuple[Hashable, int]:
        if type(x) not in _PLAIN or (x.requires_grad and is_grad_enabled()) or forward_ad._current_level >= 0:
            return INDIRECT
        try:
            return INDIRECT if x.is_neg() else ((x.shape, x.stride(), x.dtype, x.get_device()), x.data_ptr())
        except RuntimeError:  # it has no strides or no storage
            return INDIRECT

    def is_on_host(self, x: Any) -> bool:
        return bool(x.is_cpu)

    def to_numpy(self, x: Any) -> np.ndarray:
        if x.dtype == torch.bfloat16:
            raise TypeError(f"a tensor on the host is bfloat16: {self.to_float32}")
        return _dense(x, "a tensor").detach().resolve_conj().numpy()  # type: ignore[no-any-return]

    def from_numpy(self, x: np.ndarray) -> Any:
        return torch.from_numpy(x)

    def tracks_gradient(self, x: Any) -> bool:
        return bool(x.requires_grad and is_grad_enabled()) or forward_ad.unpack_dual(x).tangent is not None

    def borrow(self, x: Any, name: str, stream: int | None) -> DeviceArray:
        if not x.is_cuda:
            raise TypeError(f"{name} is on {x.device}, not on an NVIDIA GPU: {self.to_device}")
        x, device = _dense(x, name), x.get_device()
        layout = Layout(tuple(x.shape), x.stride(), x.element_size())
        return DeviceArray(x.data_ptr(), layout, str(x.dtype).removeprefix("torch."), device, self.stream(device), x)

    def using(self, device: int, stream: int) -> AbstractContextManager[Any]:
        legacy = stream in (0, 1)
        chosen = torch.cuda.default_stream(device) if legacy else torch.cuda.ExternalStream(stream, device)
        return torch.cuda.stream(chosen)  # type: ignore[no-any-return]

    def empty(self, like: Any, shape: tuple[int, ...], dtype: str, device: int, stream: int) -> tuple[Any, int]:
        tensor = like.new_empty(shape, dtype=_DTYPES[dtype])
        return tensor, tensor.data_ptr()

    def scratch(self, like: Any, size: int, device: int, stream: int) -> tuple[Any, int]:
        return self.empty(like, (size,), "bool", device, stream)


def _dense(x: Tensor, name: str) -> Tensor:
    """A tensor whose memory holds its values."""
    if x.layout != torch.strided or x.is_nested or type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise TypeError(f"{name} is a {type(x).__name__} with layout {x.layout}: pass a plain dense tensor")
    if name == "out" and x.is_neg():
        raise ValueError("out is a lazily negated view: pass a plain tensor")
    return x.resolve_neg()


_DTYPES = {name: getattr(torch, name) for name in ("float32", "float16", "bfloat16", "int32", "bool")}
KIND = Torch()
