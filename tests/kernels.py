"""The kernels that every shared GPU test runs through, and ways to reach them from NumPy arrays."""

import pytest
from support import on_hopper

import gemm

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


def options(kernel, k):
    """For a product of that depth. The guard needs 256, and sums at most 4,096 at one level."""
    if kernel == "guarded" and k >= 256:
        return {"tile": "tensor_128x256_packed (guarded)", "split_k": -(-k // 4096)}
    return (CUDA_CORES | TENSOR_CORES)[kernel]


def multiply(kernel, a, b, **arguments):
    return gemm.matmul(a, b, **options(kernel, a.shape[-1]) | arguments)
