"""gemm.matmul on JAX arrays: numpy.matmul's shapes as the labels of the primitive."""

from functools import partial

import jax
import numpy as np

from gemm.calls.call import Call
from gemm.frameworks.jax import primitive
from gemm.frameworks.jax.arrays import JAX, is_distributed
from gemm.frameworks.jax.custom_call import layout_of, signature_of
from gemm.frameworks.jax.product import Options, Product
from gemm.frameworks.jax.sharding import by_types
from gemm.runtime.framework import Array


def takes(call: Call) -> bool:
    """Whether XLA must run it, or can and is where the arrays are."""
    arrays = call.arrays.values()
    if any(isinstance(x, jax.core.Tracer) for x in arrays):
        return True
    if "out" in call.arrays or call.stream is not None or not all(isinstance(x, jax.Array) for x in arrays):
        return False
    return any(map(is_distributed, arrays)) or not any(map(JAX.is_on_host, arrays))


def apply(call: Call) -> Array:
    for option, given in {"out=": call.arrays.get("out"), "stream=": call.stream}.items():
        if given is not None:
            raise ValueError(f"{option} does not work under a JAX transformation: XLA owns the result and the stream")
    for name, x in call.arrays.items():
        if not isinstance(x, jax.Array | np.ndarray) or (name == "b" and call.packed):
            raise TypeError(f"{name} is not a JAX array, and a JAX transformation takes no other, nor a packed operand")
    options, operands = Options.of(call), list(call.arrays.values())
    if any(isinstance(x, np.ndarray) for x in operands):
        signature_of(options, list(map(layout_of, operands)))  # before JAX narrows a float64
    return _labelled(options, *operands)


@partial(jax.jit, static_argnums=0)
def _labelled(options: Options, *operands: Array) -> Array:
    shape = signature_of(options, list(map(layout_of, operands))).shape
    a, b, *beside = operands
    if a.ndim == 1 < b.ndim and options.request.batch_invariant:  # or b's batch would join its columns
        return _labelled(options, a[None], b, *[x[..., None, :] if x.ndim else x for x in beside]).squeeze(-2)
    result, depth = tuple(range(len(shape))), len(shape)
    batch = result[: len(shape) - (a.ndim > 1) - (b.ndim > 1)]
    rows, cols = result[len(batch) :][: a.ndim > 1], result[-1:][: b.ndim > 1]
    full = [(*batch, *rows, depth), (*batch, depth, *cols), *[result] * len(beside)]
    labels, squeezed = [], []
    for x, every in zip(operands, full, strict=True):
        own = every[len(every) - x.ndim :]
        repeats = [axis for axis, label in enumerate(own) if label != depth and x.shape[axis] != shape[label]]
        labels.append(tuple(label for axis, label in enumerate(own) if axis not in repeats))
        squeezed.append(x.squeeze(repeats))
    return by_types(primitive.bind, Product(tuple(labels), result, options), squeezed)
