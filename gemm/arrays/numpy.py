"""NumPy arrays, which are always on the host."""

from typing import Any

import numpy as np

from gemm.arrays.base import Kind


class NumPy(Kind):
    to_float32 = "use .astype(numpy.float32)"
    to_device = "use cupy.asarray(x) or torch.as_tensor(x, device='cuda')"

    def is_on_host(self, x: Any) -> bool:
        return True

    def to_numpy(self, x: Any) -> np.ndarray:
        if hasattr(x, "mask"):
            raise TypeError("masked arrays are not supported: use .filled()")
        return np.asarray(x)

    def from_numpy(self, x: np.ndarray) -> Any:
        return x if x.ndim else x[()]


KIND = NumPy()
