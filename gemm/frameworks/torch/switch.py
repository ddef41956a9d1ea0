"""Puts the routing kernels into PyTorch's dispatcher, and takes them out."""

import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.cuda import device_count

from gemm.base.untraced import untraced
from gemm.calls import reports
from gemm.dispatch.request import Request
from gemm.errors import NoGpuError
from gemm.frameworks.switch import Switch
from gemm.frameworks.torch import private, routing
from gemm.runtime.streams import KEEPER

BACKEND = "CUDA"

_libraries: list[torch.library.Library] = []  # that of the matrices' operators, and then of the vectors'


def _turn(request: Request | None) -> None:
    """PyTorch frees a kernel even while another thread runs it. So beside other threads, ours stay, and hand on."""
    wanted = [routing.OVERLOADS, routing.VECTOR_OVERLOADS][: 1 + request.batch_invariant] if request else []
    if wanted and not device_count():  # which starts no driver, so that the process may still fork
        raise NoGpuError("routing needs an NVIDIA GPU, and PyTorch finds none")
    _libraries.extend(map(_register, wanted[len(_libraries) :]))
    while len(_libraries) > len(wanted) and _is_only_thread():
        private.destroy_library(_libraries.pop())


def _register(overloads: dict[str, routing.Answer]) -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns of every kernel that is replaced
        for overload, answer in overloads.items():
            library.impl(overload, _kernel(f"aten::{overload}", answer), BACKEND)
    return library


def _kernel(name: str, answer: routing.Answer) -> Callable[..., Tensor]:
    original, keys = torch.library.get_kernel(name, BACKEND).call_boxed, private.keys_of(BACKEND)
    opened = reports.opened

    @untraced
    def routed(*tensors: Tensor, **options: Any) -> Any:
        if request := SWITCH.request:
            result, detail = answer(tensors, options, request)
            if opened:
                reports.note(name, [x.shape for x in tensors[-2:]], result is not None, detail)
            if result is not None:
                return result
        return original(keys, *tensors, **options)

    return routed


def _is_only_thread() -> bool:
    harmless = {threading.get_ident(), *(thread.ident for thread in threading.enumerate() if thread.name == KEEPER)}
    return sys._current_frames().keys() <= harmless


SWITCH = Switch(_turn)
