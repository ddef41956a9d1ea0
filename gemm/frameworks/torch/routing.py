"""What stands in for each of PyTorch's matrix products, below autograd."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, float32

from gemm import ops
from gemm.calls.call import Call
from gemm.calls.offers import Offers, Outcome
from gemm.dispatch.choice import MAX_WORKSPACE
from gemm.dispatch.request import Request
from gemm.dispatch.worth import LOWER_PRECISION, OTHER_DTYPE, UNUSUAL, VECTOR, against_sizes
from gemm.frameworks.torch.arrays import BELOW_AUTOGRAD, check_storage
from gemm.frameworks.torch.private import float32_precision
from gemm.runtime.coefficients import FLOAT32_MAX, ONE, ROUNDS_TO_ZERO

Tensors = tuple[Tensor, ...]
Options = dict[str, Any]
Answer = Callable[[Tensors, Options, Request], Outcome]  # to an operator's arguments, whose last tensors are a and b

LEAST_FUSED = 2**23  # elements; a smaller result is still in L2 for its activation, and needs no kernel of its own
MOST_APART = 2  # PyTorch launches an addbmm's products one by one, so past this many, no size is too short
NOT_JOINED = "too large to join, so each of its products comes as addmm_"

_MAY_BE_NAMED = hasattr(Tensor, "has_names")  # PyTorch 2.13 has no named tensors
_LEAST_ADDRESS = 2**36  # a freed storage leaves a tensor its offset for an address


def _is_plain(call: Call) -> bool:
    a, b, tensors = call.arrays["a"], call.arrays["b"], call.arrays.values()
    if a.shape[:-2] != b.shape[:-2] or not all(map(Tensor.numel, tensors)):
        return False
    if len(devices := set(map(BELOW_AUTOGRAD.device_of, tensors))) > 1 or None in devices:
        return False
    return not any([x.is_neg() or (_MAY_BE_NAMED and x.has_names()) for x in tensors])  # noqa: C419


_PLAIN = Offers(BELOW_AUTOGRAD, _is_plain)

# By `use_gelu`: fused, and on its own. On a GPU, PyTorch's is the form with tanh.
_ACTIVATIONS = {
    False: (Offers(BELOW_AUTOGRAD, _is_plain, ops.relu), torch.relu_),
    True: (Offers(BELOW_AUTOGRAD, _is_plain, ops.gelu_tanh), partial(torch.ops.aten.gelu_, approximate="tanh")),
}


def _product(rank: int, offers: Offers, tensors: Tensors, options: Options, request: Request) -> Outcome:
    a, b = tensors[-2], tensors[-1]
    left, right = a.shape, b.shape
    if a.dtype is not float32:
        return None, OTHER_DTYPE
    if not len(left) == rank == len(right):
        return None, UNUSUAL
    if reason := against_sizes(request, left[0] if rank == 3 else 1, left[-2], right[-1], left[-1]):
        for x in (*tensors, options["out"]) if "out" in options else tensors:
            if x.data_ptr() < _LEAST_ADDRESS:  # then its storage may be freed, and PyTorch would lose the context
                check_storage(x, "an operand")
        return None, reason
    if reason := _against_options(options, request):
        return None, reason
    return _offered(offers, a, b, tensors[0] if len(tensors) == 3 else None, options, request)


def _activated(tensors: Tensors, options: Options, request: Request) -> Outcome:
    (_, a, b), (fused, activate) = tensors, _ACTIVATIONS[options.get("use_gelu", False)]
    if a.dim() == 2 == b.dim() and a.shape[0] * b.shape[1] >= LEAST_FUSED and not request.batch_invariant:
        result, detail = _product(2, fused, tensors, options, request)
        return result, detail if result is None else f"{detail}, with the activation"
    result, detail = _product(2, _PLAIN, tensors, options, request)
    return None if result is None else activate(result), detail


def _summed(tensors: Tensors, options: Options, request: Request) -> Outcome:
    """The sum of a batch of products is one product, whose k runs through the batch."""
    c, a, b = tensors
    if a.dtype is not float32:
        return None, OTHER_DTYPE
    if not (a.dim() == 3 == b.dim() and (a.shape[0], a.shape[2]) == b.shape[:2] and b.dtype is float32):
        return None, UNUSUAL
    (count, m, k), n = a.shape, b.shape[2]
    short = against_sizes(request, 1, m, n, count * k) if count <= MOST_APART else None
    if reason := short or _against_options(options, request):
        return None, reason
    operands = {"a": a.mT, "b": b}
    copied = sum(x.nbytes for x in operands.values() if x.stride(0) != k * x.stride(1))
    if copied > MAX_WORKSPACE and not request.batch_invariant:
        return None, NOT_JOINED
    for name, x in operands.items():
        check_storage(x, name)
    try:
        a, b = a.transpose(0, 1).flatten(1), b.flatten(0, 1)
    except torch.OutOfMemoryError:
        if request.batch_invariant:  # one by one, they would be summed in another order
            raise
        return None, NOT_JOINED
    return _offered(_PLAIN, a, b, c, options, request)


def _with_vectors(rank: int, tensors: Tensors, options: Options, request: Request) -> Outcome:
    """An `a` of that rank, by a vector."""
    a, b = tensors[-2:]
    if not request.batch_invariant:
        return None, VECTOR
    if a.dtype is not float32:
        return None, OTHER_DTYPE
    if reason := UNUSUAL if (a.dim(), b.dim()) != (rank, 1) else _against_options(options, request):
        return None, reason
    return _offered(_PLAIN, a, b, tensors[0] if len(tensors) == 3 else None, options, request)


def _in_place(answer: Answer, tensors: Tensors, options: Options, request: Request) -> Outcome:
    return answer(tensors, {**options, "out": tensors[0]}, request)


def _offered(offers: Offers, a: Tensor, b: Tensor, c: Tensor | None, options: Options, request: Request) -> Outcome:
    out, alpha, beta = options.get("out"), options.get("alpha", ONE), options.get("beta")
    if request.batch_invariant and out is not None and not out.numel() and out.dtype is float32:  # it is to be resized
        result, detail = offers.answer(request, a, b, c, None, alpha, beta)
        return None if result is None or out.device != a.device else out.resize_as_(result).copy_(result), detail
    return offers.answer(request, a, b, c, out, alpha, beta)


def _against_options(options: Options, request: Request) -> str | None:
    """With alpha 0, PyTorch's answer to a NaN in a depends on the kernel that it picks."""
    if options and not (_is_usual(options.get("alpha", ONE), 2 * ROUNDS_TO_ZERO) and _is_usual(options.get("beta", 0))):
        return UNUSUAL
    return LOWER_PRECISION if float32_precision("cuda", "matmul") == "tf32" and not request.batch_invariant else None


def _is_usual(factor: Any, least: float = 0) -> bool:
    return type(factor) in (int, float) and least <= abs(factor) <= FLOAT32_MAX


_single, _batched = partial(_product, 2, _PLAIN), partial(_product, 3, _PLAIN)
_ADDING: dict[str, Answer] = {"addmm": _single, "baddbmm": _batched, "addbmm": _summed}
_ANSWERS: dict[str, Answer] = {"mm": _single, "bmm": _batched, "_addmm_activation": _activated, **_ADDING}
OVERLOADS: dict[str, Answer] = {
    **{name + suffix: answer for name, answer in _ANSWERS.items() for suffix in ("", ".out")},
    **{f"{name}_": partial(_in_place, answer) for name, answer in _ADDING.items()},
}

# What `mv` and products of two vectors come to. Only a batch-invariant switch has any use for them.
_addmv, _dot = partial(_with_vectors, 2), partial(_with_vectors, 1)
VECTOR_OVERLOADS: dict[str, Answer] = {
    "addmv": _addmv,
    "addmv.out": _addmv,
    "addmv_": partial(_in_place, _addmv),
    "dot": _dot,
    "vdot": _dot,
}
