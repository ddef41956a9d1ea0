"""A product on one device as an XLA custom call: XLA allocates the result and the workspace, and lends its stream."""

import hashlib
import json
from collections.abc import Sequence
from math import prod

import jax
import jax.numpy as jnp

from gemm.base import memo
from gemm.calls.call import Call
from gemm.calls.execution import execute
from gemm.dispatch.request import Request
from gemm.frameworks.jax import ffi
from gemm.frameworks.jax.arrays import JAX
from gemm.frameworks.jax.product import Labels, Options, Product
from gemm.frameworks.numpy import NUMPY
from gemm.fusion.traced import Traced
from gemm.problem.dtypes import name_of, numpy_dtype
from gemm.problem.function import Function
from gemm.problem.layout import Layout
from gemm.problem.signature import Signature
from gemm.runtime.binding import Allocating, bind
from gemm.runtime.device import device_count, device_of, get_device
from gemm.runtime.framework import Array, Framework
from gemm.runtime.view import View

TARGET = "gemm_matmul"

_functions: dict[str, Traced | None] = {}  # by a digest of their C++, which a program from JAX's disk cache also has
_bound = memo.shared()


def signature_of(options: Options, layouts: Sequence[Layout]) -> Signature:
    """Checks the operands' dtypes."""
    views = [View(0, layout) for layout in layouts]
    signature = options.call(lambda *_: JAX, views).signature(dict(zip(options.names, views, strict=True)))
    _functions.setdefault(_digest(signature.function), options.function)
    return signature


def layout_of(x: Array) -> Layout:
    return Layout.dense(x.shape, name_of(x.dtype))


def on_one_device(*operands: Array, product: Product) -> Array:
    """Arranges the labelled axes as a batch of matrices. An operand is copied only where its own order will not do."""
    (left, right, *others), result, sizes = product.operands, product.result, product.sizes(operands)
    a, b, *beside = operands
    if result and result[-1] not in right and not set(result) <= set(left):
        a, b, left, right = b, a, right, left
    rows, cols = (tuple(label for label in result if label not in other)[-1:] for other in (right, left))
    batch, summed = tuple(label for label in result if label not in rows + cols), product.summed

    def arranged(x: Array, labels: Labels, *matrix: Labels) -> tuple[Array, Layout]:
        def order(groups: Sequence[Labels]) -> list[int]:
            return [labels.index(label) for group in groups for label in group if label in labels]

        leading = [(label,) for label in batch]
        turned = order([*leading, *matrix]) != order([*leading, *matrix[::-1]]) == list(range(x.ndim))
        groups = [*leading, *(matrix[::-1] if turned else matrix)]
        x = x.transpose(order(groups))
        x = x.reshape([prod(sizes[label] for label in group if label in labels) for group in groups])
        return x, layout_of(x).transposed() if turned else layout_of(x)

    pairs = [arranged(a, left, rows, summed), arranged(b, right, summed, cols)]
    pairs += [arranged(x, labels, rows, cols) for x, labels in zip(beside, others, strict=True)]
    out, labels = _enqueue(product.options, *zip(*pairs, strict=True)), batch + rows + cols
    return out.reshape([sizes[label] for label in labels]).transpose([labels.index(label) for label in result])


def _enqueue(options: Options, arrays: Sequence[Array], layouts: Sequence[Layout]) -> Array:
    signature, request = signature_of(options, layouts), options.request
    result = jax.ShapeDtypeStruct(signature.shape, numpy_dtype(signature.function.result))
    if not result.size:
        return jnp.zeros(result.shape, result.dtype)
    size = bind(signature, get_device(), request).program.workspace_size if device_count() else 0
    named = options._replace(request=(request.precision, request.tile_name, request.split_k), function=None)  # type: ignore[arg-type]
    job = json.dumps([named, _digest(signature.function), [*layouts, signature.dense_out], size])
    return jax.ffi.ffi_call(TARGET, (result, jax.ShapeDtypeStruct((max(size, 1),), jnp.uint8)))(*arrays, job=job)[0]


def _digest(function: Function) -> str:
    return hashlib.sha256(repr(function).encode()).hexdigest()


def _parsed(job: bytes) -> tuple[Options, list[Layout], int]:
    """The options, the layouts of the operands and the result, and the workspace's size."""
    (alpha, beta, request, has_c, _, numbers), digest, layouts, size = json.loads(job)
    options = Options(alpha, beta, Request.of(*request), has_c, _functions[digest], numbers)
    return options, [Layout(tuple(shape), tuple(strides), dtype) for shape, strides, dtype in layouts], size


class _Workspace(Framework):
    def __init__(self, pointer: int, size: int) -> None:
        self._pointer, self._size = pointer, size

    def scratch(self, size: int, device: int, stream: int) -> tuple[object, int]:
        """XLA's, unless the tuning changed after the program was compiled."""
        return (None, self._pointer) if size <= self._size else super().scratch(size, device, stream)


def _run(job: bytes, addresses: list[int], stream: int | None) -> None:
    return _on_host(job, addresses) if stream is None else _on_gpu(job, addresses, stream)


def _on_host(job: bytes, addresses: list[int]) -> None:
    options, layouts, _ = _parsed(job)
    *operands, out = (layout.array_at(at or 1) for layout, at in zip(layouts, addresses[:-1], strict=True))
    execute(options.call(lambda *_: NUMPY, operands, out))


def _on_gpu(job: bytes, addresses: list[int], stream: int) -> None:
    *pointers, workspace = addresses
    key = job, device_of(workspace)
    call, binding, names, size = _bound.get(key) or memo.remember(_bound, key, _bind(*key))
    binding.run(_Workspace(workspace, size), call.values(dict(zip(names, pointers, strict=True)), stream))


def _bind(job: bytes, device: int) -> tuple[Call, Allocating, list[str], int]:
    options, (*layouts, _), size = _parsed(job)
    binding = bind(signature_of(options, layouts), get_device(device), options.request)
    return options.call(lambda *_: JAX, layouts), binding, [*options.names, "out"], size


ffi.register(TARGET, _run)
