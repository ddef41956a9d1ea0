"""PyTorch tensors."""

from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad

from gemm.frameworks.torch import private
from gemm.frameworks.torch.private import current_device, current_stream, empty_strided
from gemm.problem.dtypes import ITEMSIZES, numpy_dtype
from gemm.problem.layout import Layout
from gemm.runtime.framework import Array, Framework, Reader
from gemm.runtime.view import View

_PLAIN = frozenset((Tensor, torch.nn.Parameter))
_DTYPES = {name: getattr(torch, name) for name in ITEMSIZES}


class Tensors(Framework):
    """As a kernel of PyTorch's dispatcher gets them, when autograd and every mode have done their part."""

    name = "torch"
    to_float32 = "use .float()"
    to_device = "use .cuda()"
    orders_memory = True
    out_of_memory = torch.cuda.OutOfMemoryError

    current_stream = staticmethod(current_stream)  # type: ignore[assignment]

    def device_of(self, x: Tensor) -> int | None:
        """None unless it is on an NVIDIA GPU."""
        return x.get_device() if x.is_cuda else None

    def is_on_host(self, x: Tensor) -> bool:
        return bool(x.is_cpu)

    def view(self, x: Tensor, name: str, stream: int | None) -> View:
        if (device := self.device_of(x)) is None:
            raise TypeError(f"{name} is on {x.device}, not on an NVIDIA GPU: {self.to_device}")
        x = _in_memory(x, name)
        layout = Layout(tuple(x.shape), x.stride(), str(x.dtype).removeprefix("torch."))
        return View(x.data_ptr(), layout, device, current_stream(device), x)

    def to_numpy(self, x: Tensor, name: str) -> np.ndarray:
        x = _in_memory(x, name).detach()
        if x.dtype == torch.bfloat16:
            return x.view(torch.int16).numpy().view(numpy_dtype("bfloat16"))  # type: ignore[no-any-return]
        return x.resolve_conj().numpy()  # type: ignore[no-any-return]

    def from_numpy(self, x: np.ndarray) -> Array:
        if x.dtype.name == "bfloat16":
            return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(x)

    def reader(self, x: Tensor) -> Reader | None:
        if type(x) not in _PLAIN or x.is_neg() or private.is_zero_tensor(x):
            return None
        matches, itemsize, reach = private.same_metadata(x), x.element_size(), _reach(x)

        def read(other: Tensor) -> int | None:
            if matches(other) and (other.storage_offset() + reach) * itemsize <= other.untyped_storage().nbytes():
                return other.data_ptr()  # type: ignore[no-any-return]
            return None

        return read

    def using(self, device: int, stream: int) -> AbstractContextManager[object]:
        legacy = stream in (0, 1)
        chosen = torch.cuda.default_stream(device) if legacy else torch.cuda.ExternalStream(stream, device)
        return torch.cuda.stream(chosen)  # type: ignore[no-any-return]

    def empty(self, layout: Layout, device: int, stream: int) -> tuple[Array, int]:
        if current_device() != device:
            with private.on_device(device):
                return self.empty(layout, device, stream)
        tensor = empty_strided(layout.shape, layout.strides, _DTYPES[layout.dtype])
        return tensor, tensor.data_ptr()

    def scratch(self, size: int, device: int, stream: int) -> tuple[object, int]:
        return self.empty(Layout((size,), (1,), "bool"), device, stream)


class Torch(Tensors):
    """As a user passes them."""

    current_stream = staticmethod(private.watched_stream)  # type: ignore[assignment]
    written = staticmethod(private.increment_version)  # type: ignore[assignment]

    def is_transformed(self, x: Tensor) -> str | None:
        if needs_gradient(x):
            return "requires grad"
        return "is under a transform" if private.is_wrapper(x) or private.is_tracing() else None

    def reader(self, x: Tensor) -> Reader | None:
        read = super().reader(x)
        if read and x.requires_grad:
            return lambda other: None if is_grad_enabled() else read(other)
        return read


def needs_gradient(x: Tensor) -> bool:
    if x.requires_grad and is_grad_enabled():
        return True
    return private.in_forward_mode() and forward_ad.unpack_dual(x).tangent is not None


def _in_memory(x: Tensor, name: str) -> Tensor:
    """A tensor whose memory holds its values."""
    if x.layout != torch.strided or x.is_nested or private.is_wrapper(x):
        raise TypeError(f"{name} is a {type(x).__name__} with layout {x.layout}: pass a plain dense tensor")
    if x.is_neg() or private.is_zero_tensor(x):
        if name == "out":
            raise ValueError("out is a lazily negated view or an immutable zero: pass a plain tensor")
        return x.clone()
    needed, size = (x.storage_offset() + _reach(x)) * x.element_size(), x.untyped_storage().nbytes()
    if needed > size and x.numel():
        raise ValueError(
            f"{name} reaches {needed:,} bytes into a storage of {size:,}: was the storage freed or resized?"
        )
    return x


def _reach(x: Tensor) -> int:
    """Elements from the first to one past the last."""
    return 1 + sum([(size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True)]) if x.numel() else 0


TORCH, BELOW_AUTOGRAD = Torch(), Tensors()
