"""Every private name of PyTorch's that the library uses. A missing one fails at import; test_private.py tests each."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import _C, Tensor
from torch._functorch.utils import enable_single_level_autograd_function as allow_single_level
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction as SingleLevelFunction

from gemm.base import untraced

__all__ = ["SingleLevelFunction", "allow_single_level"]

_guards: Any = _C._dynamo.guards
_frames, _functorch = _C._dynamo.eval_frame, _C._functorch
_HAS_CUDA = torch.backends.cuda.is_built()

# The public forms of these take microseconds.
current_stream: Callable[[int], int] = _C._cuda_getCurrentRawStream if _HAS_CUDA else int
current_device: Callable[[], int] = _C._cuda_getDevice if _HAS_CUDA else int
on_device = torch.cuda._DeviceGuard
empty_strided = _guards._empty_strided_cuda  # on the current device
increment_version = _C._increment_version
float32_precision = _C._get_fp32_precision_getter

mode_count = _C._len_torch_dispatch_stack
is_zero_tensor = Tensor._is_zerotensor  # which has no memory
destroy_library = torch.library.Library._destroy


def watched_stream(device: int) -> int | None:
    """None under a dispatch mode or forward-mode AD. `same_metadata` sees every other mode by itself."""
    return None if mode_count() or forward_ad._current_level >= 0 else current_stream(device)


def same_metadata(*tensors: Tensor) -> Callable[..., bool]:
    """torch.compile's own test of type, dispatch keys, dtype, device, requires_grad, shape and strides, in C++."""
    sizes, strides = [list(x.shape) for x in tensors], [list(x.stride()) for x in tensors]
    return _guards.TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check  # type: ignore[no-any-return]


def is_wrapper(x: Tensor) -> bool:
    """Whether it stands for other tensors, as under vmap or in a subclass, and has no memory of its own."""
    return bool(
        type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__
        or _functorch.is_functorch_wrapped_tensor(x)
        or _functorch.is_legacy_batchedtensor(x)
        or torch._is_functional_tensor(x)
    )


def is_tracing() -> bool:
    """Whether operations are being recorded as a graph, in which a kernel's result would be a constant."""
    return bool(
        _C._is_tracing()
        or _C._dispatch_tls_is_dispatch_key_included(_C.DispatchKey.PreDispatch)
        or (mode_count() and _C._get_dispatch_mode(_C._TorchDispatchModeKey.PROXY))
    )


def is_watching() -> bool:
    """Whether any mode or transform would like to see each operation."""
    return bool(mode_count() or _C._are_functorch_transforms_active())


def in_forward_mode() -> bool:
    return bool(forward_ad._current_level >= 0)


def keys_of(backend: str) -> Any:
    return _C.DispatchKeySet(getattr(_C.DispatchKey, backend))


@contextmanager
def below_autograd(keys: Any) -> Iterator[Any]:
    """The keys to redispatch with. Gradients are on again, for the transforms that lie outside this level."""
    with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True), _C._AutoDispatchBelowAutograd():
        yield keys & _C._after_autograd_keyset


def skip_frames(function: Callable[..., Any]) -> None:
    """Dynamo compiles neither the function's frames nor any under them."""
    _frames.set_code_exec_strategy(function.__code__, _SKIP)


_SKIP = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.SKIP)
_frames.set_code_exec_strategy(skip_frames.__code__, _SKIP)  # a module may be imported while Dynamo watches
untraced.mark_with(skip_frames)
