"""A product on one device as an XLA custom call: XLA allocates the result and the workspace, and lends its stream."""

import hashlib
import json
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from gemm.base import memo
from gemm.calls.call import Call
from gemm.calls.execution import execute
from gemm.dispatch.request import Request
from gemm.frameworks.jax import ffi
from gemm.frameworks.jax.arranging import arranged
from gemm.frameworks.jax.arrays import JAX
from gemm.frameworks.jax.product import Options, Product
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


def binding_of(product: Product, operands: Sequence[Array]) -> Allocating:
    """On JAX's first GPU, which stands for all. The operands need only their shapes and dtypes."""
    layouts = [x.layout for x in arranged(product, operands)[0]]
    first = jax.local_devices()[0]
    device = get_device(first.local_hardware_id if first.platform == "gpu" else None)
    return bind(signature_of(product.options, layouts), device, product.options.request)


def on_one_device(*operands: Array, product: Product) -> Array:
    (parts, labels), options, sizes = arranged(product, operands), product.options, product.sizes(operands)
    layouts = [x.layout for x in parts]
    signature = signature_of(options, layouts)
    result = jax.ShapeDtypeStruct([sizes[label] for label in labels], numpy_dtype(signature.function.result))
    if not result.size:
        return jnp.zeros(product.shape(operands), result.dtype)
    size = binding_of(product, operands).program.workspace_size if device_count() else 0
    named = options._replace(request=options.request.arguments, function=None)  # type: ignore[arg-type]
    job = json.dumps([named, _digest(signature.function), [*layouts, signature.dense_out], size])
    call = jax.ffi.ffi_call(TARGET, (result, jax.ShapeDtypeStruct((max(size, 1),), jnp.uint8)))
    out, _ = call(*[operands[x.number].transpose(x.order) for x in parts], job=job)
    return out.transpose([labels.index(label) for label in product.result])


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
        """XLA's graphs cannot allocate. So if the tuning changed after it compiled, a leaner kernel has to do."""
        if size > self._size:
            raise MemoryError(f"the kernel needs {size:,} bytes of workspace, and XLA set aside {self._size:,}")
        return None, self._pointer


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
