"""JAX arrays. Products of them run inside XLA; beside other kinds they are borrowed through DLPack."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from gemm.arrays.base import DLPACK_HOST, Kind, from_dlpack
from gemm.arrays.device_array import DeviceArray


class Jax(Kind):
    to_float32 = "use .astype('float32')"
    to_device = "use jax.device_put(x)"

    def route(self, x: Any, job: Any) -> Callable[[Any], Any] | None:
        if not isinstance(x, jax.core.Tracer):
            on_gpu = all(
                isinstance(other, jax.Array) and not self.is_on_host(other)
                for other in job.arrays.values()
                if not isinstance(other, jax.core.Tracer)
            )
            if not on_gpu or "out" in job.named or job.stream is not None:
                return None
        from gemm.jax import run_job

        return run_job

    def is_on_host(self, x: Any) -> bool:
        if isinstance(x, jax.core.Tracer):
            raise TypeError("only gemm.matmul works under a JAX transformation: use jax.numpy here")
        return x.__dlpack_device__()[0] in DLPACK_HOST

    def to_numpy(self, x: Any) -> np.ndarray:
        return np.asarray(x)

    def from_numpy(self, x: np.ndarray) -> Any:
        return jax.device_put(x, jax.devices("cpu")[0])

    def borrow(self, x: Any, name: str, stream: int | None) -> DeviceArray:
        return replace(from_dlpack(x, stream), writable=False)

    def export(self, result: Any) -> Any:
        return jax.numpy.from_dlpack(result)


KIND = Jax()
