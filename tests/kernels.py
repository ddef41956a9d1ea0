"""The kernels that every shared GPU test runs through, and ways to reach them from NumPy arrays."""

import pytest
from support import CAPABILITY, on_tensor_cores

import gemm
from gemm.kernels.ampere import mma
from gemm.kernels.hopper import tensor

HOPPER = CAPABILITY == 90
OWN = "tensor" if HOPPER else "mma"  # the GPU's own tensor-core family
WIDEST = "tensor_128x256_packed" if HOPPER else "mma_128x128_packed"
TILES = tensor.TILES if HOPPER else mma.TILES

CUDA_CORES = {
    "default": {},
    "ieee": {"precision": "ieee"},
    "invariant": {"batch_invariant": True},
    "simt": {"tile": "64x64x8_32x64x8_2"},
    "simt split": {"tile": "128x128x8_32x64x8_4", "split_k": 3},
    "small": {"tile": "small_8x16x16x16", "split_k": 1},
    "small split": {"tile": "small_1x16x16x128", "split_k": 2},
}
TENSOR_CORES = {
    "bf16x6": {"precision": "bf16x6"},
    "tensor": {"tile": f"{OWN}_128x128"},
    "tensor swapped split": {"tile": f"{OWN}_128x16_swapped", "split_k": 3},
    "tensor short": {"tile": f"{OWN}_64x64"},
    "tensor packed": {"tile": f"{OWN}_128x{192 if HOPPER else 64}_packed_swapped", "precision": "bf16x6"},
    "guarded": {"tile": WIDEST},
}
if HOPPER:  # as on Blackwell, where these kernels start early
    TENSOR_CORES["mma"] = {"tile": "mma_128x64", "split_k": 2}
_KERNELS = [*CUDA_CORES, *(pytest.param(name, marks=on_tensor_cores) for name in TENSOR_CORES)]
every_kernel = pytest.mark.parametrize("kernel", _KERNELS)
every_symmetric_kernel = pytest.mark.parametrize("kernel", [name for name in _KERNELS if name != "invariant"])


def options(kernel, k):
    """For a product of that depth. The guard needs 256, and sums at most 4,096 at one level."""
    if kernel == "guarded" and k >= 256:
        return {"tile": f"{WIDEST} (guarded)", "split_k": -(-k // 4096)}
    return (CUDA_CORES | TENSOR_CORES)[kernel]


def multiply(kernel, a, b, **arguments):
    return gemm.matmul(a, b, **options(kernel, a.shape[-1]) | arguments)
