"""Turns routing on and off, for the whole process."""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.cuda import device_count

from gemm.errors import NoGpuError
from gemm.frameworks.torch import private, routing
from gemm.runtime.streams import KEEPER

BACKEND = "CUDA"

_library: torch.library.Library | None = None
_lock = threading.Lock()
_ENABLE = object()  # stands for enable() among the reasons


def enable() -> None:
    """Routes PyTorch's float32 CUDA products through gemm, in every thread of the process."""
    _add(_ENABLE)


def disable() -> None:
    """Undoes `enable`. Routing stays on while any `enabled` block is open."""
    _remove(_ENABLE)


def is_enabled() -> bool:
    return bool(routing.reasons)


@contextmanager
def enabled() -> Iterator[None]:
    """Routing is on while this block, or another in any thread, is open."""
    _add(block := object())
    try:
        yield
    finally:
        _remove(block)


def _add(reason: object) -> None:
    global _library
    with _lock:
        if _library is None:
            if not device_count():  # which starts no driver, so that the process may still fork
                raise NoGpuError("routing needs an NVIDIA GPU, and PyTorch finds none")
            _library = _register()
        routing.reasons.add(reason)


def _remove(reason: object) -> None:
    """PyTorch frees a kernel even while another thread runs it. So beside other threads, ours stay, and hand on."""
    global _library
    with _lock:
        routing.reasons.discard(reason)
        if _library is not None and not routing.reasons and _is_only_thread():
            private.destroy_library(_library)
            _library = None


def _register() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns of every kernel that is replaced
        for overload in routing.OVERLOADS:
            original = torch.library.get_kernel(f"aten::{overload}", BACKEND).call_boxed
            library.impl(overload, routing.kernel(overload, original, private.keys_of(BACKEND)), BACKEND)
    return library


def _is_only_thread() -> bool:
    harmless = {threading.get_ident(), *(thread.ident for thread in threading.enumerate() if thread.name == KEEPER)}
    return sys._current_frames().keys() <= harmless
