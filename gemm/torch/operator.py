"""gemm.matmul as a PyTorch operator, for autograd, function transforms and torch.compile."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from gemm.arrays.torch import KIND, is_traced
from gemm.job import Job
from gemm.multiply import matmul
from gemm.operands import check_dtype
from gemm.runtime.streams import handle_of
from gemm.signature import result_shape


def _compute(
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    alpha: float,
    beta: float,
    precision: str,
    tile: str | None,
    split_k: int | None,
) -> Tensor:
    """alpha * a @ b + beta * c, where a and b have at least two dimensions."""
    c = None if c is None else c.detach()
    result: Tensor = matmul(
        a.detach(), b.detach(), c=c, alpha=alpha, beta=beta, precision=precision, tile=tile, split_k=split_k
    )
    return result


operator = torch.library.custom_op("gemm::matmul", _compute, mutates_args=())


@operator.register_fake
def _(a: Tensor, b: Tensor, c: Tensor | None, *options: Any) -> Tensor:
    for name, x in {"a": a, "b": b, "c": c}.items():
        if x is not None:
            check_dtype(name, x, str(x.dtype).removeprefix("torch."))
    torch._check(a.shape[-1] == b.shape[-2], lambda: f"the inner sizes of {a.shape} and {b.shape} differ")
    return a.new_empty((*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


@operator.register_vmap
def _(
    info: Any, mapped: tuple[int | None, ...], a: Tensor, b: Tensor, c: Tensor | None, *options: Any
) -> tuple[Tensor, int]:
    rank = max(x.dim() - (axis is not None) for x, axis in zip((a, b), mapped, strict=False))

    def leading(x: Any, axis: int | None) -> Any:
        return x if axis is None else x.movedim(axis, 0)[(slice(None), *[None] * (rank + 1 - x.dim()))]

    if mapped[0] is None and mapped[1] is None:
        a, mapped = a.expand(info.batch_size, *a.shape), (0, *mapped[1:])
    return operator(*map(leading, (a, b, c), mapped), *options), 0


class _Product(torch.autograd.Function):
    """What a registered backward lacks: forward mode and torch.func."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        traced = any(is_traced(x) for x in arguments[:3] if x is not None)
        return operator(*arguments) if traced else _compute(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        a, b, c, ctx.alpha, ctx.beta, ctx.precision, *_ = inputs
        ctx.c_shape = None if c is None else c.shape
        ctx.save_for_backward(a, b)
        ctx.save_for_forward(a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:  # type: ignore[override]
        a, b = ctx.saved_tensors
        grads: list[Any] = [None] * 8
        if ctx.needs_input_grad[0]:
            grads[0] = _times(ctx, grad, b.mT).sum_to_size(a.shape)
        if ctx.needs_input_grad[1]:
            left, right = (a.flatten(0, -2), grad.flatten(0, -2)) if b.dim() == 2 else (a, grad)
            grads[1] = _times(ctx, left.mT, right).sum_to_size(b.shape)
        if ctx.c_shape is not None and ctx.needs_input_grad[2]:
            grads[2] = ctx.beta * grad.sum_to_size(ctx.c_shape)
        return tuple(grads)

    @staticmethod
    def jvp(ctx: Any, da: Tensor, db: Tensor, dc: Tensor | None, *_: Any) -> Any:  # type: ignore[override]
        a, b = ctx.saved_tensors
        change = _times(ctx, da, b) + _times(ctx, a, db)
        return change if dc is None else change + ctx.beta * dc


operator.register_autograd(_Product.backward, setup_context=_Product.setup_context)


def _times(ctx: Any, x: Tensor, y: Tensor) -> Any:
    return matmul(x, y, alpha=ctx.alpha, precision=ctx.precision)


def _with_vectors(product: Any, a: Tensor, b: Tensor, c: Any, *options: Any) -> Any:
    """Applies numpy.matmul's rules for vectors around a product of matrices."""
    if b.dim() == 1:
        return _with_vectors(product, a, b[:, None], None if c is None else c[..., None], *options).squeeze(-1)
    if a.dim() == 1:
        return product(a[None], b, c if c is None or not c.dim() else c.unsqueeze(-2), *options).squeeze(-2)
    return product(a, b, c, *options)


def run_job(job: Job) -> Any:
    """An eager call whose tensors need a gradient, or stand for others."""
    for option, given in {"an epilogue": job.function, "out=": job.named.get("out")}.items():
        if given is not None:
            raise ValueError(
                f"{option} does not work with a tensor that requires grad or is under a transform: "
                "use PyTorch's operations on the product, or torch.no_grad()"
            )
    for name, x in job.named.items():
        if not isinstance(x, Tensor):
            raise TypeError(f"{name} is a {type(x).__name__} beside a tensor that requires grad: use torch.as_tensor")
    a, b, (precision, tile, split_k) = job.named["a"], job.named["b"], job.request
    if all(type(size) is int for size in (*a.shape, *b.shape)):
        result_shape(tuple(a.shape), tuple(b.shape))
    options = (job.alpha, job.beta, precision, tile and str(tile), split_k)
    with nullcontext() if job.stream is None else KIND.using(a.get_device(), handle_of(job.stream)):
        return _with_vectors(_Product.apply, a, b, job.named.get("c"), *options)


def compiled_matmul(a: Any, b: Any, c: Any, alpha: Any, beta: Any, out: Any, **options: Any) -> Any:
    """What torch.compile traces in place of gemm.matmul. What the operator cannot express breaks the graph."""
    plain = options["epilogue"] is None and options["stream"] is None and (c is not None or not beta)
    if not (plain and isinstance(a, Tensor) and isinstance(b, Tensor)):
        return _eager_matmul(a, b, c=c, alpha=alpha, beta=beta, out=out, **options)
    beta = float(c is not None) if beta is None else beta
    tile = None if options["tile"] is None else str(options["tile"])
    result = _with_vectors(operator, a, b, c, float(alpha), float(beta), options["precision"], tile, options["split_k"])
    if out is not None and (out.shape != result.shape or out.dtype != result.dtype):
        raise ValueError(f"out must be float32 with shape {result.shape}, not {out.dtype} with shape {out.shape}")
    return result if out is None else out.copy_(result)


_eager_matmul = torch._disable_dynamo(matmul)
