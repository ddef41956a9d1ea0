"""gemm.matmul as a PyTorch operator, for autograd, function transforms, tracing and torch.compile."""

from collections.abc import Callable
from contextlib import nullcontext
from math import prod
from typing import Any

import torch
from torch import Tensor

from gemm.base import memo
from gemm.base.untraced import untraced
from gemm.calls.call import Call, checked_epilogue
from gemm.calls.execution import execute
from gemm.dispatch.request import Request
from gemm.frameworks.torch import private
from gemm.frameworks.torch.arrays import BELOW_AUTOGRAD, TORCH, dtype_of, needs_gradient
from gemm.problem.layout import Layout
from gemm.problem.signature import result_shape
from gemm.runtime.coefficients import coefficients
from gemm.runtime.replay import NO_EXTRAS, remember
from gemm.runtime.view import View

_library = torch.library.Library("gemm", "DEF")
_library.define(
    "matmul(Tensor a, Tensor b, Tensor? c, float alpha, float beta, str precision, str? tile, SymInt? split_k,"
    " bool batch_invariant=False) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
operator = torch.ops.gemm.matmul.default  # alpha * a @ b + beta * c, where a and b have at least two dimensions
_replays = memo.shared()


def takes(call: Call) -> bool:
    """Whether PyTorch must see an eager call, or would like to and can."""
    tensors = [x for name, x in call.arrays.items() if call.frameworks[name] is TORCH]
    if any(map(TORCH.is_transformed, tensors)):
        return True
    return private.is_watching() and len(tensors) == len(call.arrays) and not (call.function or call.packed)


def apply(call: Call) -> Tensor:
    if call.function:
        call.refuse_transformed("an epilogue")
    for name, x in call.arrays.items():
        if not isinstance(x, Tensor):
            raise TypeError(f"{name} is a {type(x).__name__} beside a tensor that requires grad: use torch.as_tensor")
    a, b, c, out = map(call.arrays.get, ("a", "b", "c", "out"))
    if out is not None and any(map(needs_gradient, call.arrays.values())):
        call.refuse_transformed("out=")
    call.signature({name: View(0, Layout((), (), dtype_of(x))) for name, x in call.arrays.items()})
    result_shape({name: tuple(x.shape) for name, x in call.arrays.items()})
    options = (call.alpha, call.beta, *call.request.arguments)
    with nullcontext() if call.stream is None else TORCH.using(TORCH.device_of(a) or 0, call.stream):
        result = _with_vectors(_product, a, b, c, *options)
        return result if out is None else out.copy_(result)


def compiled(a: Any, b: Any, c: Any, out: Any, alpha: Any, beta: Any, epilogue: Any, extras: Any, *request: Any) -> Any:
    """What torch.compile traces for gemm.matmul. None for a call that must run eagerly, or be refused there."""
    arrays = {name: x for name, x in (("a", a), ("b", b), ("c", c), ("out", out)) if x is not None}
    for x in (a, b, *arrays.values()):
        if not isinstance(x, Tensor) or x.dtype != torch.float32 or x.device != a.device:
            return None
        if out is not None and x.requires_grad and torch.is_grad_enabled():
            return None
    precision, tile, split_k, batch_invariant = request
    is_plain = type(precision) is str and type(batch_invariant) is bool and (split_k is None or type(split_k) is int)
    if epilogue is not None or not is_plain:
        return None
    try:
        alpha, beta = coefficients(alpha, beta, c is not None)
        checked_epilogue(None, extras)
        result_shape({name: tuple(x.shape) for name, x in arrays.items()})
    except (TypeError, ValueError):
        return None
    tile = None if tile is None else str(tile)
    result = _with_vectors(operator, a, b, c, alpha, beta, precision, tile, split_k, batch_invariant)
    return result if out is None else out.copy_(result)


def _with_vectors(product: Callable[..., Tensor], a: Any, b: Any, c: Any, *options: Any) -> Tensor:
    """Applies numpy.matmul's rules for vectors around a product of matrices."""
    if b.dim() == 1:
        return _with_vectors(product, a, b[:, None], None if c is None else c[..., None], *options).squeeze(-1)
    if a.dim() == 1:
        return product(a[None], b, c if c is None or not c.dim() else c.unsqueeze(-2), *options).squeeze(-2)
    return product(a, b, c, *options)


def _product(a: Tensor, b: Tensor, c: Tensor | None, *options: Any) -> Tensor:
    """The operator, past PyTorch's dispatcher where only autograd has anything to do."""
    tensors = (a, b) if c is None else (a, b, c)
    if private.is_watching() or private.is_tracing() or any(map(private.is_wrapper, tensors)):
        return operator(a, b, c, *options)
    return _Product.apply(None, a, b, c, *options) if any(map(needs_gradient, tensors)) else _compute(a, b, c, *options)


@untraced
def _compute(a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float, *request: Any) -> Tensor:
    key = (a.shape, b.shape, c is None, request)
    for replay in _replays.get(key, ()):
        if (result := replay.run(a, b, c, None, NO_EXTRAS, None, alpha, beta, None)) is not None:
            return result
    call = Call(lambda *_: BELOW_AUTOGRAD, {"a": a, "b": b, "c": c}, None, (), alpha, beta, Request.of(*request))
    result, new = execute(call)
    remember(_replays, key, new)
    return result


def _fake(a: Tensor, b: Tensor, c: Tensor | None, *options: Any) -> Tensor:
    return a.new_empty(result_shape({"a": tuple(a.shape), "b": tuple(b.shape)}))


def _mapped(info: Any, axes: tuple[int | None, ...], a: Tensor, b: Tensor, c: Any, *options: Any) -> tuple[Tensor, int]:
    rank = max(x.dim() - (axis is not None) for x, axis in zip((a, b), axes, strict=False))

    def leading(x: Any, axis: int | None) -> Any:
        return x if axis is None else x.movedim(axis, 0)[(slice(None), *[None] * (rank + 1 - x.dim()))]

    if axes[0] is None and axes[1] is None:
        a, axes = a.expand(info.batch_size, *a.shape), (0, *axes[1:])
    return operator(*map(leading, (a, b, c), axes), *options), 0


@untraced
def _differentiated(keys: Any, *arguments: Any) -> Any:
    """The Autograd kernel. A function of one level serves eager autograd and each level of torch.func alike."""
    with private.allow_single_level():
        return _Product.apply(keys, *arguments)


class _Product(private.SingleLevelFunction):  # type: ignore[misc]
    """Its arguments are the operator's, after the dispatcher's keys, or None where the dispatcher was passed by."""

    @staticmethod
    @untraced
    def forward(ctx: Any, keys: Any, a: Tensor, b: Tensor, c: Tensor | None, *options: Any) -> Any:
        ctx.alpha, ctx.beta, ctx.precision = options[:3]
        ctx.batch_invariant = any(options[5:])  # the dispatcher leaves out an argument that has its default
        ctx.c_shape = None if c is None else c.shape
        ctx.save_for_backward(a, b)
        ctx.save_for_forward(a, b)
        if keys is None:
            return _compute(a, b, c, *options)
        with private.below_autograd(keys) as rest:
            return operator.redispatch(rest, a, b, c, *options)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        (a, b), (_, for_a, for_b, for_c, *_) = ctx.saved_tensors, ctx.needs_input_grad
        grads: list[Any] = [None] * len(ctx.needs_input_grad)
        if for_a:
            grads[1] = _times(ctx, grad, b.mT).sum_to_size(a.shape)
        if for_b:
            left, right = map(_as_rows, (a, grad)) if b.dim() == 2 else (a, grad)
            grads[2] = _times(ctx, left.mT, right).sum_to_size(b.shape)
        if for_c:
            grads[3] = ctx.beta * grad.sum_to_size(ctx.c_shape)
        return tuple(grads)

    @staticmethod
    def jvp(ctx: Any, _: None, da: Tensor, db: Tensor, dc: Tensor | None, *options: None) -> Any:
        a, b = ctx.saved_tensors
        change = _times(ctx, da, b) + _times(ctx, a, db)
        return change if dc is None or not ctx.beta else change + ctx.beta * dc


def _times(ctx: Any, x: Tensor, y: Tensor) -> Tensor:
    return _product(x, y, None, ctx.alpha, 0.0, ctx.precision, None, None, ctx.batch_invariant)


def _as_rows(x: Tensor) -> Tensor:
    """The whole batch as one matrix."""
    return x if x.dim() == 2 else x.reshape(prod(x.shape[:-1]), x.shape[-1])


_library.impl("matmul", _compute, "CompositeExplicitAutograd")
_library.impl("matmul", _differentiated, "Autograd", with_keyset=True)
torch.library.register_fake(operator, _fake, lib=_library)
torch.library.register_vmap(operator, _mapped, lib=_library)
