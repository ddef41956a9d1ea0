"""Float32 matrix multiplication on NVIDIA GPUs."""

from gemm.arrays import DeviceArray
from gemm.errors import CompileError, CudaError, NoGpuError, NoGpuWarning
from gemm.multiply import matmul
from gemm.planning import Plan, plan
from gemm.tile import Tile, tiles

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "CudaError",
    "DeviceArray",
    "NoGpuError",
    "NoGpuWarning",
    "Plan",
    "Tile",
    "matmul",
    "plan",
    "tiles",
]
