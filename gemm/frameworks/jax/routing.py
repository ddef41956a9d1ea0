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
from gemm.calls.offers import verdict_on
from gemm.calls.reports import Verdict
from gemm.dispatch.request import DEFAULT
from gemm.dispatch.worth import LOWER_PRECISION, OTHER_DTYPE, UNUSUAL, against_sizes
from gemm.frameworks.jax import private, sharding
from gemm.frameworks.jax.custom_call import binding_of, on_one_device
from gemm.frameworks.jax.product import Options, Product
from gemm.runtime.framework import Array

OPERATOR = "jax.lax.dot_general"
PARTITIONED = "XLA shares it out among devices"

Rule = Callable[..., Sequence[Any]]


def lower(original: Rule, counting: bool, context: Any, *values: Any, **parameters: Any) -> Sequence[Any]:
    """`original` is JAX's own rule. If `counting`, the program tells the open reports of each run of the product."""
    if private.is_exporting(context):
        return original(context, *values, **parameters)
    multiply, verdict = _judged(context, values, parameters)
    if counting:
        note = partial(reports.note, OPERATOR, [x.shape for x in context.avals_in], verdict)
        counter = mlir.lower_fun(lambda: jax.debug.callback(note) or (), multiple_results=True)
        counter(context.replace(primitive=None, avals_in=(), avals_out=()))
    if verdict.taken:
        return mlir.lower_fun(multiply, multiple_results=False)(context, *values)  # type: ignore[no-any-return]
    return original(context, *values, **parameters)


def _judged(context: Any, values: Sequence[Any], parameters: dict[str, Any]) -> tuple[Any, Verdict]:
    types, precision = (*context.avals_in, *context.avals_out), parameters["precision"]
    if any(x.dtype != np.float32 for x in types):
        return None, Verdict(False, OTHER_DTYPE)
    if not (
        Precision.HIGHEST in precision if type(precision) is tuple else precision is DotAlgorithmPreset.F32_F32_F32
    ):
        return None, Verdict(False, LOWER_PRECISION)
    product = _product(types[0].ndim, types[1].ndim, parameters["dimension_numbers"])
    operands: Any = types[:2]
    is_partitioned = private.is_partitioned(context)
    if is_partitioned and not (operands := sharding.as_they_lie(product, types)):
        return None, Verdict(False, PARTITIONED)
    if reason := against_sizes(*_sizes(product, operands)) if all(x.size for x in operands) else UNUSUAL:
        return None, Verdict(False, reason)

    # XLA would write out a transposed operand for a custom call, but it drops a transpose that another undoes.
    orders = [np.argsort(private.permutation_behind(x) or range(x.type.rank)).tolist() for x in values]
    product = product._replace(operands=tuple(map(_permuted, product.operands, orders)))
    stored = [
        jax.ShapeDtypeStruct(_permuted(x.shape, order), x.dtype) for x, order in zip(operands, orders, strict=True)
    ]

    def multiply(*given: Array) -> Array:
        undone = list(map(jax.lax.transpose, given, orders))
        return (
            sharding.by_types(on_one_device, product, undone)
            if is_partitioned
            else on_one_device(*undone, product=product)
        )

    return multiply, verdict_on(binding_of(product, stored))


def _product(a_rank: int, b_rank: int, dimension_numbers: Any) -> Product:
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    shared = dict(zip((*b_summed, *b_batch), (*a_summed, *a_batch), strict=True))
    left, right = tuple(range(a_rank)), tuple(shared.get(axis, a_rank + axis) for axis in range(b_rank))
    free = [label for label in left + right if label not in shared.values()]
    return Product((left, right), (*a_batch, *free), Options(1.0, 0.0, DEFAULT))


def _sizes(product: Product, operands: Sequence[Array]) -> list[int]:
    """The batch, m, n and k."""
    sizes, (left, right), result = product.sizes(operands), map(set, product.operands), set(product.result)
    groups = left & right & result, left - right, right - left, left - result
    return [prod(sizes[label] for label in group) for group in groups]


def _permuted(values: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    return tuple(values[axis] for axis in order)
