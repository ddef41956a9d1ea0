"""Replaces the CUDA kernels of PyTorch's matrix products, below autograd, and keeps the originals to fall back on."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from gemm import memo
from gemm.arrays.torch import KIND, current_stream, same_metadata
from gemm.call import Call, prepare
from gemm.job import Job
from gemm.operands import FLOAT32_MAX
from gemm.runtime.device import get_device
from gemm.tile import Tile

# Host microseconds: one launch of ours, and a product handed back to PyTorch.
LAUNCH_TIME, FALLBACK_TIME = 4.0, 16.0

_RANKS = {"mm": 2, "addmm": 2, "bmm": 3, "baddbmm": 3}
_seen = {name + suffix: memo.shared() for name in _RANKS for suffix in ("", ".out")}
_library: torch.library.Library | None = None
_lock = threading.Lock()


def enable() -> None:
    """Routes PyTorch's float32 CUDA products through gemm, in every thread of the process."""
    global _library
    with _lock, warnings.catch_warnings():
        if _library is None:
            get_device()
            warnings.simplefilter("ignore")  # PyTorch warns of every kernel that is replaced
            library = torch.library.Library("aten", "IMPL")
            for overload, seen in _seen.items():
                original = torch.library.get_kernel(f"aten::{overload}", "CUDA").call_boxed
                library.impl(overload, _kernel(original, _RANKS[overload.removesuffix(".out")], seen), "CUDA")
            _library = library


def disable() -> None:
    """Gives PyTorch its own kernels back."""
    global _library
    with _lock:
        if _library is not None:
            _library._destroy()
            _library = None


def is_enabled() -> bool:
    return _library is not None


@contextmanager
def enabled() -> Iterator[None]:
    """Enables routing inside the block, and then restores what was before."""
    before = is_enabled()
    enable()
    try:
        yield
    finally:
        (enable if before else disable)()


def _kernel(original: Callable[..., Tensor], rank: int, seen: dict[Any, Any]) -> Callable[..., Tensor]:
    at, float32, precision = Tensor.data_ptr, torch.float32, torch._C._get_fp32_precision_getter
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)

    def kernel(*tensors: Tensor, **options: Any) -> Any:
        a, b, c = tensors[-2], tensors[-1], tensors[0] if len(tensors) == 3 else None
        out, alpha, beta, usual = None, 1.0, 0.0 if c is None else 1.0, a.dtype is float32
        if options:
            out, alpha, beta = options.get("out"), options.get("alpha", alpha), options.get("beta", beta)
            usual = usual and all(type(x) in (int, float) and abs(x) <= FLOAT32_MAX for x in (alpha, beta))
        if not usual or precision("cuda", "matmul") == "tf32":
            return original(keys, *tensors, **options)
        key = (a.shape, b.shape)
        variants = seen.get(key, ())
        for is_a, is_b, is_c, is_out, call in variants:  # noqa: B007
            if is_a(a) and is_b(b) and (c is None or is_c(c)) and (out is None or is_out(out)):
                break
        else:
            call = _call_for(rank, a, b, c, out)
            tests = (None if x is None else same_metadata(x) for x in (a, b, c, out))
            memo.remember(seen, key, memo.with_variant(variants, (*tests, call)))
        if call is None:
            return original(keys, *tensors, **options)
        addend, stream = 0 if c is None else at(c), current_stream(call.device)
        if out is None:
            return call.run(KIND, a, at(a), at(b), addend, None, (), alpha, beta, stream)
        call.run(KIND, a, at(a), at(b), addend, at(out), (), alpha, beta, stream)
        return out

    return kernel


def _call_for(rank: int, a: Tensor, b: Tensor, c: Tensor | None, out: Tensor | None) -> Call | None:
    """None where PyTorch would finish sooner, and for what is unusual or wrong, which it handles or reports."""
    named = {name: x for name, x in {"a": a, "b": b, "c": c, "out": out}.items() if x is not None}
    if a.dim() != rank or b.dim() != rank or a.shape[:-2] != b.shape[:-2] or not (a.numel() and b.numel()):
        return None
    if any(x.device != a.device or x.is_neg() or any(getattr(x, "names", ())) for x in named.values()):
        return None
    try:
        views = {name: KIND.borrow(x, name, None) for name, x in named.items()}
        call = prepare(Job(named).signature(views), get_device(a.get_device()))
    except (TypeError, ValueError):
        return None
    if call.config is None or isinstance(call.config.tile, Tile):  # CUTLASS's SIMT kernels only draw level with cuBLAS
        return None
    return call if LAUNCH_TIME * (call.launches + 1) <= max(FALLBACK_TIME, 2 * call.microseconds) else None
