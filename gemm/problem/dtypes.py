"""Element types, by NumPy's names."""

from functools import cache

import numpy as np

ITEMSIZES = {"float32": 4, "float16": 2, "bfloat16": 2, "int32": 4, "bool": 1}  # of those that kernels read or write
FLOAT_BYTES = ITEMSIZES["float32"]  # of a sum, and of an operand in shared memory
OPERAND_DTYPES = ("float32",)  # of a, b and c


@cache
def numpy_dtype(name: str) -> np.dtype:
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


@cache
def name_of(dtype: np.dtype) -> str:
    return str(dtype)  # which takes microseconds


def itemsize_of(name: str) -> int:
    return ITEMSIZES.get(name) or numpy_dtype(name).itemsize
