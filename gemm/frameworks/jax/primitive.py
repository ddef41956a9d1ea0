"""The product as a JAX primitive, with its derivative, transpose and batching rules."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from gemm.dispatch.request import Request
from gemm.frameworks.jax.custom_call import layout_of, on_one_device, signature_of
from gemm.frameworks.jax.private import needs_devices
from gemm.frameworks.jax.product import Options, Product
from gemm.frameworks.jax.sharding import by_partitioner, spread
from gemm.problem.dtypes import numpy_dtype
from gemm.runtime.framework import Array

_primitive = Primitive("gemm_matmul")
_unsharded = Primitive("gemm_matmul_unsharded")  # so that no kernel is chosen for a whole that will be partitioned


def bind(*operands: Array, product: Product) -> Array:
    """Under shard_map, every operand is first made to vary wherever one does. That cast's transpose is the psum."""
    varying = [_varying(x) for x in operands]
    operands = tuple(
        jax.lax.pcast(x, tuple(sorted(missing, key=str)), to="varying")
        if (missing := frozenset().union(*varying) - own)
        else x
        for x, own in zip(operands, varying, strict=True)
    )
    return _primitive.bind(*operands, product=product)


def _varying(x: Array) -> frozenset[Any]:
    return frozenset(jax.typeof(x).manual_axis_type.varying)


def _type(*operands: Any, product: Product) -> Any:
    a, dtype = operands[0], signature_of(product.options, list(map(layout_of, operands))).function.result
    sharding = a.sharding.update(spec=PartitionSpec(*[None] * len(product.result)))
    return a.update(shape=product.shape(operands), dtype=numpy_dtype(dtype), weak_type=False, sharding=sharding)


def _of_derivatives(options: Options) -> Options:
    """A named tile is for the caller's own shape."""
    if options.function:
        raise ValueError("an epilogue has no gradient: use jax.numpy on the product")
    request = options.request
    return Options(options.alpha, 0.0, Request(request.precision, batch_invariant=request.batch_invariant))


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, product: Product) -> tuple[Array, Array]:
    times = partial(bind, product=product.bare()._replace(options=_of_derivatives(product.options)))
    result, (a, b, *_), (da, db, *dc) = bind(*primals, product=product), primals, tangents
    terms = [times(x, y) for x, y in ((da, b), (a, db)) if ad.Zero not in (type(x), type(y))]
    if dc and type(dc[0]) is not ad.Zero:
        change = product.options.beta * spread(dc[0], product.operands[2], product.result)
        terms.append(jnp.broadcast_to(change, result.shape))
    return result, reduce(jnp.add, terms)


def _transpose(cotangent: Any, *operands: Any, product: Product) -> list[Array | None]:
    options, result, labels = _of_derivatives(product.options), product.result, product.operands

    def of(index: int) -> Array:
        if index < 2:
            transposed = Product((result, labels[1 - index]), labels[index], options)
            return bind(cotangent, operands[1 - index], product=transposed)
        kept = [label for label in result if label in labels[2]]
        total = cotangent.sum([axis for axis, label in enumerate(result) if label not in kept])
        return product.options.beta * total.transpose([kept.index(label) for label in labels[2]])

    wanted = [type(cotangent) is not ad.Zero and ad.is_undefined_primal(x) for x in operands]
    return [of(index) if is_wanted else None for index, is_wanted in enumerate(wanted)]


def _batched(operands: Sequence[Array], axes: Sequence[int | None], *, product: Product) -> tuple[Array, int]:
    new = 1 + max(label for labels in product.operands for label in labels)
    if axes[0] is None and axes[1] is None:
        size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
        operands, axes = [jnp.broadcast_to(operands[0], (size, *operands[0].shape)), *operands[1:]], [0, *axes[1:]]
    labels = tuple(
        own if axis is None else (*own[:axis], new, *own[axis:])
        for own, axis in zip(product.operands, axes, strict=True)
    )
    return bind(*operands, product=Product(labels, (new, *product.result), product.options)), 0


def _lowered(*operands: Array, product: Product) -> Array:
    return by_partitioner(_unsharded.bind, product, operands)


_primitive.def_impl(jax.jit(bind, static_argnames="product"))
_primitive.def_abstract_eval(_type)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batched
mlir.register_lowering(_primitive, mlir.lower_fun(_lowered, multiple_results=False))
needs_devices.add(_primitive)
_unsharded.def_abstract_eval(_type)
mlir.register_lowering(_unsharded, mlir.lower_fun(on_one_device, multiple_results=False))
