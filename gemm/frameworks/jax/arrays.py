"""JAX arrays. Products of them run inside XLA; beside other frameworks' arrays they are borrowed through DLPack."""

import jax
import numpy as np

from gemm.frameworks.dlpack import Protocols, from_dlpack
from gemm.runtime.framework import Array
from gemm.runtime.view import View


class Jax(Protocols):
    name = "jax"
    to_float32 = "use .astype('float32')"
    to_device = "use jax.device_put(x)"

    def is_on_host(self, x: Array) -> bool:
        if isinstance(x, jax.core.Tracer):
            raise TypeError("only gemm.matmul works under a JAX transformation: use jax.numpy here")
        return bool(next(iter(x.sharding.device_set)).platform == "cpu")

    def to_numpy(self, x: Array, name: str) -> np.ndarray:
        return np.asarray(x)

    def from_numpy(self, x: np.ndarray) -> Array:
        return jax.device_put(x, jax.devices("cpu")[0])

    def view(self, x: Array, name: str, stream: int | None) -> View:
        if is_distributed(x):
            raise ValueError(f"{name} is on several GPUs, and only gemm.matmul of JAX arrays alone takes that")
        return from_dlpack(x, stream)._replace(writable=False)

    def export(self, result: Array) -> Array:
        return jax.numpy.from_dlpack(result)


def is_distributed(x: Array) -> bool:
    return bool(x.sharding.num_devices > 1)


JAX = Jax()
