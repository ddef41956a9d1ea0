"""JAX arrays, through DLPack."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from gemm.arrays.base import DLPACK_HOST, Kind, from_dlpack
from gemm.arrays.device_array import DeviceArray


class Jax(Kind):
    to_float32 = "use .astype('float32')"
    to_device = "use jax.device_put(x)"

    def is_on_host(self, x: Any) -> bool:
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
