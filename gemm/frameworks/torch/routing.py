"""The kernels that stand in for PyTorch's matrix products, below autograd."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gemm.base import memo
from gemm.base.untraced import untraced
from gemm.calls.call import Call
from gemm.calls.execution import run_at
from gemm.calls.site import Site, borrowed
from gemm.dispatch.worth import cannot_gain, gains
from gemm.frameworks.torch.arrays import BELOW_AUTOGRAD, check_storage
from gemm.frameworks.torch.private import float32_precision
from gemm.runtime.binding import Allocating, bind
from gemm.runtime.coefficients import FLOAT32_MAX, ONE, ROUNDS_TO_ZERO
from gemm.runtime.replay import NO_EXTRAS, remember

_MAY_BE_NAMED = hasattr(Tensor, "has_names")  # PyTorch 2.13 has no named tensors
_LEAST_ADDRESS = 2**36  # a freed storage leaves a tensor its offset for an address
_RANKS = {"mm": 2, "addmm": 2, "bmm": 3, "baddbmm": 3}
OVERLOADS = {name + suffix: (memo.shared(), memo.shared()) for name in _RANKS for suffix in ("", ".out")}

reasons: set[object] = set()  # for routing to be on


def kernel(overload: str, original: Callable[..., Tensor], keys: object) -> Callable[..., Tensor]:
    """`original(keys, ...)` is PyTorch's own."""
    (replays, declined), rank, float32 = OVERLOADS[overload], _RANKS[overload.removesuffix(".out")], torch.float32

    @untraced
    def routed(*tensors: Tensor, **options: Any) -> Any:
        a, b = tensors[-2], tensors[-1]
        key = left, right = a.shape, b.shape
        if not (reasons and a.dtype is float32 and len(left) == rank == len(right)):
            return original(keys, *tensors, **options)
        if cannot_gain(left[0] if rank == 3 else 1, left[-2], right[-1], left[-1]):
            for x in (*tensors, options["out"]) if "out" in options else tensors:
                if x.data_ptr() < _LEAST_ADDRESS:  # then its storage may be freed, and PyTorch would lose the context
                    check_storage(x, "an operand")
            return original(keys, *tensors, **options)

        c, out, alpha, beta, usual = tensors[0] if len(tensors) == 3 else None, None, ONE, None, True
        if options:
            out, alpha, beta = options.get("out"), options.get("alpha", ONE), options.get("beta")
            usual = _is_usual(alpha) and (beta is None or _is_usual(beta, least=0))
        if not usual or float32_precision("cuda", "matmul") == "tf32":
            return original(keys, *tensors, **options)
        for replay in replays.get(key, ()):
            if (result := replay.run(a, b, c, out, NO_EXTRAS, None, alpha, beta, None)) is not None:
                return result
        for is_a, is_b, is_c, is_out in declined.get(key, ()):
            if is_a(a) and is_b(b) and (c is None or is_c(c)) and (out is None or is_out(out)):
                return original(keys, *tensors, **options)

        call = Call(lambda *_: BELOW_AUTOGRAD, {"a": a, "b": b, "c": c, "out": out}, alpha=alpha, beta=beta)
        if _is_plain(call):
            with borrowed(call) as site:  # which refuses a short storage
                if binding := _binding(call, site):
                    result, new = run_at(call, site, binding)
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


def _is_plain(call: Call) -> bool:
    """What is unusual or wrong is PyTorch's to handle or report."""
    a, b, tensors = call.arrays["a"], call.arrays["b"], call.arrays.values()
    if a.shape[:-2] != b.shape[:-2] or not (a.numel() and b.numel()):
        return False
    if len(devices := set(map(BELOW_AUTOGRAD.device_of, tensors))) > 1 or None in devices:
        return False
    return not any([x.is_neg() or (_MAY_BE_NAMED and x.has_names()) for x in tensors])  # noqa: C419


def _binding(call: Call, site: Site) -> Allocating | None:
    """None for a product that is wrong, or that would not gain."""
    try:
        binding = bind(call.signature(site.views), site.device)
    except (TypeError, ValueError):
        return None
    return binding if binding.choice and gains(binding.choice.config) else None
