"""gemm.matmul as a JAX operation: XLA allocates the result and the workspace, and lends its stream."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from gemm.arrays import Kind
from gemm.arrays.base import DLPACK_HOST
from gemm.call import prepare
from gemm.dispatch import Request
from gemm.execution import execute
from gemm.fusion.lowering import numpy_dtype
from gemm.fusion.traced import Traced
from gemm.fusion.tracing import scalar_type
from gemm.job import Job, Seen
from gemm.layout import Layout
from gemm.runtime.device import device_count, get_device
from gemm.signature import Signature, problem_of

Operands = dict[str, Any]  # all of one rank, at least 2


@dataclass(frozen=True)
class _Options:
    """All of a job but its arrays."""

    alpha: float
    beta: float
    request: Request
    function: Traced | None = None
    scalars: tuple[tuple[str | None, Any], ...] = ()  # each extra's type and value; (None, None) for an array
    transposed: str = ""  # the operands, of "ab", whose last two axes are swapped

    def job(self, arrays: Operands) -> Job:
        named: Operands = {name: arrays[name] for name in ("a", "b", "c", "out") if name in arrays}
        extras = tuple(value if kind else arrays[f"epilogue_args[{i}]"] for i, (kind, value) in enumerate(self.scalars))
        return Job(named, self.function, extras, self.alpha, self.beta, self.request)

    def signature(self, arrays: Operands) -> Signature:
        seen = {}
        for name, x in arrays.items():
            layout = Layout.dense(x.shape, x.dtype.itemsize)
            seen[name] = Seen(layout.transposed() if name in tuple(self.transposed) else layout, str(x.dtype))
        return self.job(arrays).signature(seen)


class _XlaScratch(Kind):
    def __init__(self, workspace: Any) -> None:
        self._workspace = workspace

    def scratch(self, like: Any, size: int, device: int, stream: int) -> tuple[Any, int]:
        if size > self._workspace.shape[0]:  # the tuning changed after the trace
            return super().scratch(like, size, device, stream)
        return None, _pointer(self._workspace)


def run_job(job: Job) -> Any:
    for option, given in {"out=": job.named.get("out"), "stream=": job.stream}.items():
        if given is not None:
            raise ValueError(f"{option} does not work under a JAX transformation: XLA owns the result and the stream")
    for name, x in job.arrays.items():
        if not isinstance(x, jax.Array | np.ndarray):
            raise TypeError(
                f"{name} is not a JAX array, and a JAX transformation takes no other kind and no packed operand"
            )
    scalars = tuple((scalar_type(x), x if scalar_type(x) else None) for x in job.extras)
    options = _Options(job.alpha, job.beta, job.request, job.function, scalars)
    problem_of(options.signature(job.arrays))  # before JAX narrows a float64
    return _with_vectors(options, job.arrays)


@partial(jax.jit, static_argnums=0)
def _with_vectors(options: _Options, arrays: Operands) -> Any:
    shape, rank = options.signature(arrays).shape, max(arrays["a"].ndim, arrays["b"].ndim, 2)
    added = {"a": -2 if arrays["a"].ndim == 1 else None, "b": -1 if arrays["b"].ndim == 1 else None}
    operands = {}
    for name, x in arrays.items():
        if name not in added:
            x = jnp.expand_dims(x, range(len(shape) - x.ndim))
        x = jnp.expand_dims(x, [axis for owner, axis in added.items() if axis and (name == owner or name not in added)])
        operands[name] = jnp.expand_dims(x, range(rank - x.ndim))
    return _product(options, operands).reshape(shape)


def _mapped(options: _Options, operands: Operands) -> Any:
    return _mappable(options)(operands)


def _forward(options: _Options, operands: Operands) -> tuple[Any, Operands]:
    if options.function:
        raise ValueError("an epilogue has no gradient: use jax.numpy on the product")
    return _product(options, operands), operands


def _backward(options: _Options, operands: Operands, grad: Any) -> tuple[Operands]:
    def times(x: Any, x_turned: bool, y: Any, y_turned: bool, turned: bool) -> Any:
        if turned:
            return times(y, not y_turned, x, not x_turned, False)
        plain = _Options(
            options.alpha, 0.0, Request(options.request.precision), transposed="a" * x_turned + "b" * y_turned
        )
        return _product(plain, {"a": x, "b": y})

    a, b, a_turned, b_turned = operands["a"], operands["b"], "a" in options.transposed, "b" in options.transposed
    left, right = a, grad
    if b.size == b.shape[-2] * b.shape[-1] and not a_turned and a.size:  # one product over the whole batch's rows
        left, right = (x.reshape(*b.shape[:-2], -1, x.shape[-1]) for x in (a, grad))
    grads = {"a": times(grad, False, b, not b_turned, a_turned), "b": times(left, not a_turned, right, False, b_turned)}
    grads["c"] = options.beta * grad
    repeated = {
        name: tuple(i for i, size in enumerate(x.shape) if size != grads[name].shape[i]) for name, x in operands.items()
    }
    return ({name: grads[name].sum(axes, keepdims=True) for name, axes in repeated.items()},)


_product = jax.custom_vjp(_mapped, nondiff_argnums=(0,))
_product.defvjp(_forward, _backward)


def _mappable(options: _Options) -> Any:
    product = jax.custom_batching.custom_vmap(partial(_enqueue, options))

    @product.def_vmap
    def _(size: int, mapped: list[dict[str, bool]], operands: Operands) -> tuple[Any, bool]:
        operands = {name: x if mapped[0][name] else x[None] for name, x in operands.items()}
        if not (mapped[0]["a"] or mapped[0]["b"]):
            operands["a"] = jnp.broadcast_to(operands["a"], (size, *operands["a"].shape[1:]))
        return product(operands), True

    return product


def _enqueue(options: _Options, operands: Operands) -> Any:
    signature = options.signature(operands)
    result = jax.ShapeDtypeStruct(signature.shape, numpy_dtype(signature.function.result))
    if not result.size:
        return jnp.zeros(result.shape, result.dtype)
    size = prepare(signature, get_device(), options.request).workspace_size if device_count() else 0
    workspace = jax.ShapeDtypeStruct((max(size, 1),), jnp.uint8)
    return buffer_callback(partial(_callback, options, signature), (result, workspace))(operands)[0]


def _callback(
    options: _Options, signature: Signature, context: Any, outputs: tuple[Any, Any], operands: Operands
) -> None:
    out, workspace = outputs
    place, index = out.__dlpack_device__()
    if place in DLPACK_HOST:
        host = {name: np.asarray(x) for name, x in (operands | {"out": out}).items()}
        execute(options.job(host | {name: host[name].swapaxes(-1, -2) for name in options.transposed}))
        return
    pointers = {name: _pointer(x) for name, x in (operands | {"out": out}).items()}
    call = prepare(signature, get_device(index), options.request)
    options.job(operands).launch(call, _XlaScratch(workspace), None, pointers, context.stream)


def _pointer(buffer: Any) -> int:
    return int(buffer.__cuda_array_interface__["data"][0])
