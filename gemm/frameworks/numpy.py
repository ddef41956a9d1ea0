"""NumPy arrays, which are always on the host."""

import numpy as np

from gemm.runtime.framework import Array, Framework


class NumPy(Framework):
    name = "numpy"
    to_float32 = "use .astype(numpy.float32)"
    to_device = "use cupy.asarray(x) or torch.as_tensor(x, device='cuda')"

    def is_on_host(self, x: Array) -> bool:
        return True

    def to_numpy(self, x: Array, name: str) -> np.ndarray:
        if hasattr(x, "mask"):
            raise TypeError(f"{name} is a masked array: use .filled()")
        return np.asarray(x)

    def from_numpy(self, x: np.ndarray) -> Array:
        return x if x.ndim else x[()]


NUMPY = NumPy()
