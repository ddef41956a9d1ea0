"""Lowers JAX's own dot_general to the library's product, where that is worth it. No transformation comes later."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir
from jax.lax import DotAlgorithmPreset, Precision

from gemm.calls import reports
from gemm.calls.offers import judged
from gemm.dispatch.request import Request
from gemm.dispatch.worth import LOWER_PRECISION, OTHER_DTYPE, UNUSUAL, against_sizes
from gemm.frameworks.jax import private, sharding
from gemm.frameworks.jax.custom_call import binding_of, on_one_device
from gemm.frameworks.jax.product import Options, Product
from gemm.runtime.framework import Array

OPERATOR = "jax.lax.dot_general"
PARTITIONED = "XLA shares it out among devices"

Rule = Callable[..., Sequence[Any]]
Outcome = tuple[Callable[..., Array] | None, str]  # the product of the two operands and its kernel, or None and why


def lower(
    original: Rule, request: Request, counting: bool, context: Any, *values: Any, **parameters: Any
) -> Sequence[Any]:
    """`original` is JAX's own rule. If `counting`, the program tells the open reports of each run of the product."""
    if private.is_exporting(context):
        return original(context, *values, **parameters)
    shapes = [x.shape for x in context.avals_in]
    if private.is_partly_manual(context):  # where XLA allows no callback
        reports.note(OPERATOR, shapes, False, f"{PARTITIONED}; counted once")
        return original(context, *values, **parameters)
    multiply, detail = _answer(request, context, values, parameters)
    if counting:
        note = partial(reports.note, OPERATOR, shapes, multiply is not None, detail)
        counter = mlir.lower_fun(lambda: jax.debug.callback(note) or (), multiple_results=True)
        counter(context.replace(primitive=None, avals_in=(), avals_out=()))
    if multiply:
        return mlir.lower_fun(multiply, multiple_results=False)(context, *values)  # type: ignore[no-any-return]
    return original(context, *values, **parameters)


def _answer(request: Request, context: Any, values: Sequence[Any], parameters: dict[str, Any]) -> Outcome:
    types = (*context.avals_in, *context.avals_out)
    if any(x.dtype != np.float32 for x in types):
        return None, OTHER_DTYPE
    if not (_is_highest(parameters["precision"]) or request.batch_invariant):
        return None, LOWER_PRECISION
    product = _product(types[0].ndim, types[1].ndim, parameters["dimension_numbers"], request)
    is_partitioned = private.is_partitioned(context)
    if not (shards := sharding.as_they_lie(product, types) if is_partitioned else types[:2]):
        return None, PARTITIONED
    if not all(x.size for x in shards):
        return None, UNUSUAL
    if reason := against_sizes(request, *_sizes(product, shards), is_compiled=True):
        return None, reason

    # XLA would write out a transposed operand for a custom call, but it drops a transpose that another undoes.
    orders = [np.argsort(private.permutation_behind(x) or range(x.type.rank)).tolist() for x in values]
    product = product._replace(operands=tuple(map(_permuted, product.operands, orders)))
    stored = [jax.ShapeDtypeStruct(_permuted(x.shape, own), x.dtype) for x, own in zip(shards, orders, strict=True)]

    def multiply(*given: Array) -> Array:
        undone = list(map(jax.lax.transpose, given, orders))
        if is_partitioned:
            return sharding.by_types(on_one_device, product, undone)
        return on_one_device(*undone, product=product)

    binding, detail = judged(lambda: binding_of(product, stored))
    return multiply if binding else None, detail


def _is_highest(precision: Any) -> bool:
    """XLA heeds the higher of the two operands' precisions."""
    return Precision.HIGHEST in precision if type(precision) is tuple else precision is DotAlgorithmPreset.F32_F32_F32


def _product(a_rank: int, b_rank: int, dimension_numbers: Any, request: Request) -> Product:
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    shared = dict(zip((*b_summed, *b_batch), (*a_summed, *a_batch), strict=True))
    left, right = tuple(range(a_rank)), tuple(shared.get(axis, a_rank + axis) for axis in range(b_rank))
    free = [label for label in left + right if label not in shared.values()]
    return Product((left, right), (*a_batch, *free), Options(1.0, 0.0, request))


def _sizes(product: Product, operands: Sequence[Array]) -> tuple[int, int, int, int]:
    """The batch, m, n and k."""
    sizes, (left, right), result = product.sizes(operands), map(set, product.operands), set(product.result)
    groups = left & right & result, left - right, right - left, left - result
    batch, m, n, k = (prod(sizes[label] for label in group) for group in groups)
    return batch, m, n, k


def _permuted(values: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    return tuple(values[axis] for axis in order)
