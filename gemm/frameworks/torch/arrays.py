"""PyTorch tensors."""

from __future__ import annotations  # or each reader would build its own

from contextlib import AbstractContextManager
from functools import partial
from operator import mul

import numpy as np
import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad

from gemm.frameworks.torch import private
from gemm.frameworks.torch.private import current_device, current_stream, empty_strided
from gemm.problem.dtypes import ITEMSIZES, numpy_dtype
from gemm.problem.layout import Layout
from gemm.problem.signature import Sizes
from gemm.runtime.framework import Allocator, Array, Framework, PairReader, Reader
from gemm.runtime.view import View

_PLAIN = frozenset((Tensor, torch.nn.Parameter))
_DTYPES = {name: getattr(torch, name) for name in ITEMSIZES}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_pointer, _offset, _storage = Tensor.data_ptr, Tensor.storage_offset, Tensor.untyped_storage
_size = torch.UntypedStorage.nbytes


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
        layout = Layout(tuple(x.shape), x.stride(), dtype_of(x))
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
        if _is_lazy(x):
            return None
        matches, itemsize, reach = private.same_metadata(x), x.element_size(), _reach(x)

        def read(x: Tensor) -> int | None:
            return _pointer(x) if matches(x) and (_offset(x) + reach) * itemsize <= _size(_storage(x)) else None

        return read

    def pair_reader(self, a: Tensor, b: Tensor) -> PairReader | None:
        if a is b or a.dtype is not b.dtype or _is_lazy(a) or _is_lazy(b):  # the test of two tensors refuses one twice
            return None
        matches, itemsize, a_reach, b_reach = private.same_metadata(a, b), a.element_size(), _reach(a), _reach(b)

        def read(a: Tensor, b: Tensor) -> tuple[int, int] | None:
            if (
                matches(a, b)
                and (_offset(a) + a_reach) * itemsize <= _size(_storage(a))
                and (_offset(b) + b_reach) * itemsize <= _size(_storage(b))
            ):
                return _pointer(a), _pointer(b)
            return None

        return read

    def using(self, device: int, stream: int) -> AbstractContextManager[object]:
        legacy = stream in (0, 1)
        chosen = torch.cuda.default_stream(device) if legacy else torch.cuda.ExternalStream(stream, device)
        return torch.cuda.stream(chosen)  # type: ignore[no-any-return]

    def empty(self, layout: Layout, device: int, stream: int) -> tuple[Array, int]:
        return self.allocator(layout, device)(stream)

    def allocator(self, layout: Layout, device: int) -> Allocator:
        shape, strides, dtype = layout.shape, layout.strides, _DTYPES[layout.dtype]
        return partial(_empty, shape, strides, dtype, device)

    def scratch(self, size: int, device: int, stream: int) -> tuple[object, int]:
        return _empty((size,), (1,), torch.bool, device, stream)


class Torch(Tensors):
    """As a user passes them."""

    current_stream = staticmethod(private.watched_stream)  # type: ignore[assignment]
    written = staticmethod(private.increment_version)  # type: ignore[assignment]

    def is_transformed(self, x: Tensor) -> str | None:
        if needs_gradient(x):
            return "requires grad"
        return "is under a transform" if private.is_wrapper(x) or private.is_tracing() else None

    def reader(self, x: Tensor) -> Reader | None:
        read = super().reader(x) if type(x) in _PLAIN else None
        if read and x.requires_grad:
            return lambda other: None if is_grad_enabled() else read(other)
        return read

    def pair_reader(self, a: Tensor, b: Tensor) -> PairReader | None:
        if a.requires_grad or b.requires_grad or not _PLAIN.issuperset((type(a), type(b))):
            return None
        return super().pair_reader(a, b)


def _empty(shape: Sizes, strides: Sizes, dtype: torch.dtype, device: int, stream: int) -> tuple[Tensor, int]:
    if current_device() != device:
        with private.on_device(device):
            return _empty(shape, strides, dtype, device, stream)
    tensor = empty_strided(shape, strides, dtype)
    return tensor, _pointer(tensor)


def dtype_of(x: Tensor) -> str:
    return _NAMES.get(x.dtype) or str(x.dtype).removeprefix("torch.")


def needs_gradient(x: Tensor) -> bool:
    if x.requires_grad and is_grad_enabled():
        return True
    return private.in_forward_mode() and forward_ad.unpack_dual(x).tangent is not None


def _in_memory(x: Tensor, name: str) -> Tensor:
    """A tensor whose memory holds its values."""
    if x.layout != torch.strided or x.is_nested or private.is_wrapper(x):
        raise TypeError(f"{name} is a {type(x).__name__} with layout {x.layout}: pass a plain dense tensor")
    if (is_lazy := _is_lazy(x)) and name == "out":
        raise ValueError("out is a lazily negated view or an immutable zero: pass a plain tensor")
    check_storage(x, name)
    return x.clone() if is_lazy else x


def check_storage(x: Tensor, name: str) -> None:
    needed, size = (_offset(x) + _reach(x)) * x.element_size(), _size(_storage(x))
    if needed > size and x.numel() and not private.is_zero_tensor(x):
        raise ValueError(
            f"{name} reaches {needed:,} bytes into a storage of {size:,}: was the storage freed or resized?"
        )


def _is_lazy(x: Tensor) -> bool:
    """Whether its values are the negatives of what its memory holds, or zeros with no memory."""
    return bool(x.is_neg() or private.is_zero_tensor(x))


def _reach(x: Tensor) -> int:
    """Elements from the first to one past the last."""
    shape, strides = x.shape, x.stride()
    return 0 if 0 in shape else 1 + sum(map(mul, shape, strides)) - sum(strides)


TORCH, BELOW_AUTOGRAD = Torch(), Tensors()
