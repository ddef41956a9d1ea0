"""The kernels that stand in for PyTorch's matrix products, below autograd, and the rule for what they take."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gemm.base import memo
from gemm.base.untraced import untraced
from gemm.calls.call import Call
from gemm.calls.execution import execute
from gemm.frameworks.torch.arrays import BELOW_AUTOGRAD
from gemm.frameworks.torch.private import float32_precision
from gemm.kernels.families import family_of
from gemm.runtime.binding import Allocating, bind
from gemm.runtime.coefficients import FLOAT32_MAX, ONE, ROUNDS_TO_ZERO
from gemm.runtime.device import get_device
from gemm.runtime.replay import NO_EXTRAS, remember

# Host microseconds: one launch of ours, and a product handed back to PyTorch.
LAUNCH_TIME, FALLBACK_TIME = 4.0, 16.0

_RANKS = {"mm": 2, "addmm": 2, "bmm": 3, "baddbmm": 3}
OVERLOADS = {name + suffix: (memo.shared(), memo.shared()) for name in _RANKS for suffix in ("", ".out")}

reasons: set[object] = set()  # for routing to be on


def kernel(overload: str, original: Callable[..., Tensor], keys: object) -> Callable[..., Tensor]:
    """`original(keys, ...)` is PyTorch's own."""
    (replays, declined), rank, float32 = OVERLOADS[overload], _RANKS[overload.removesuffix(".out")], torch.float32

    @untraced
    def routed(*tensors: Tensor, **options: Any) -> Any:
        a, b, c = tensors[-2], tensors[-1], tensors[0] if len(tensors) == 3 else None
        out, alpha, beta, usual = None, ONE, None, reasons and a.dtype is float32
        if options:
            out, alpha, beta = options.get("out"), options.get("alpha", ONE), options.get("beta")
            usual = usual and _is_usual(alpha) and (beta is None or _is_usual(beta, least=0))
        if not usual or float32_precision("cuda", "matmul") == "tf32":
            return original(keys, *tensors, **options)
        key = (a.shape, b.shape)
        for replay in replays.get(key, ()):
            if (result := replay.run(a, b, c, out, NO_EXTRAS, None, alpha, beta, None)) is not None:
                return result
        for is_a, is_b, is_c, is_out in declined.get(key, ()):
            if is_a(a) and is_b(b) and (c is None or is_c(c)) and (out is None or is_out(out)):
                return original(keys, *tensors, **options)

        call = Call(lambda *_: BELOW_AUTOGRAD, {"a": a, "b": b, "c": c, "out": out}, alpha=alpha, beta=beta)
        if (binding := _binding(call, rank)) and _gains(binding):
            result, new = execute(call)
            remember(replays, key, new)
            return result
        readers = [BELOW_AUTOGRAD.reader(a if x is None else x) for x in (a, b, c, out)]
        if all(readers) and all(x.numel() for x in call.arrays.values()):
            remember(declined, key, tuple(readers))
        return original(keys, *tensors, **options)

    return routed


def _is_usual(factor: Any, least: float = 2 * ROUNDS_TO_ZERO) -> bool:
    """With alpha 0, PyTorch's answer to a NaN in a depends on the kernel that it picks."""
    return type(factor) in (int, float) and least <= abs(factor) <= FLOAT32_MAX


def _binding(call: Call, rank: int) -> Allocating | None:
    """None for what is unusual or wrong, which PyTorch handles or reports. Only a short storage is our error."""
    a, b, tensors = call.arrays["a"], call.arrays["b"], call.arrays.values()
    if a.dim() != rank or b.dim() != rank or a.shape[:-2] != b.shape[:-2] or not (a.numel() and b.numel()):
        return None
    if len(devices := set(map(BELOW_AUTOGRAD.device_of, tensors))) > 1 or None in devices:
        return None
    if any(x.is_neg() or any(getattr(x, "names", ())) for x in tensors):
        return None
    views = {name: BELOW_AUTOGRAD.view(x, name, None) for name, x in call.arrays.items()}
    try:
        return bind(call.signature(views), get_device(devices.pop()))
    except (TypeError, ValueError):
        return None


def _gains(binding: Allocating) -> bool:
    """Whether the product would end sooner than PyTorch's, on the host as well as on the GPU."""
    choice, launches = binding.choice, len(binding.program.launches)
    if choice is None or not family_of(choice.config.tile).outruns_cublas:
        return False
    return LAUNCH_TIME * (launches + 1) <= max(FALLBACK_TIME, 2 * choice.microseconds)
