"""The kernels that every shared GPU test runs through, and ways to reach them from NumPy arrays."""

from contextlib import contextmanager
from unittest import mock

import pytest
from support import on_hopper

import gemm
from gemm import dispatch, memo

CUDA_CORES = {
    "default": {},
    "ieee": {"precision": "ieee"},
    "simt": {"tile": "64x64x8_32x64x8_2"},
    "simt split": {"tile": "128x128x8_32x64x8_4", "split_k": 3},
    "small": {"tile": "small_8x16x16x16", "split_k": 1},
    "small split": {"tile": "small_1x16x16x128", "split_k": 2},
}
TENSOR_CORES = {
    "bf16x6": {"precision": "bf16x6"},
    "tensor": {"tile": "tensor_128x128"},
    "tensor swapped split": {"tile": "tensor_128x16_swapped", "split_k": 3},
    "tensor short": {"tile": "tensor_64x64"},
    "tensor packed": {"tile": "tensor_128x192_packed_swapped", "precision": "bf16x6"},
    "guarded": {"tile": "tensor_128x256_packed"},
}
every_kernel = pytest.mark.parametrize(
    "kernel", [*CUDA_CORES, *(pytest.param(name, marks=on_hopper) for name in TENSOR_CORES)]
)


@contextmanager
def guard_preferred():
    """Makes the guarded kernel win wherever it is valid, as it does on large products."""
    predict = dispatch.predict
    with mock.patch.object(
        dispatch, "predict", lambda p, config, gpu: predict(p, config, gpu) + 1e9 * (config.precision != "float32")
    ):
        memo.forget()
        yield
    memo.forget()


def multiply(kernel, a, b, **arguments):
    options = (CUDA_CORES | TENSOR_CORES)[kernel] | arguments
    if kernel != "guarded":
        return gemm.matmul(a, b, **options)
    with guard_preferred():
        return gemm.matmul(a, b, **options)
