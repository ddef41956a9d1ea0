"""Float32 matrix multiplication on NVIDIA GPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gemm import ops
from gemm.arrays import DeviceArray
from gemm.errors import CompileError, CudaError, NoGpuError, NoGpuWarning
from gemm.fused import elementwise
from gemm.multiply import matmul
from gemm.packing import Packed, pack
from gemm.planning import Plan, plan
from gemm.recording import record
from gemm.tile import Tile, load_tiles, tiles
from gemm.tuned import TuningWarning, load_tuning

if TYPE_CHECKING:
    from gemm.tuning.sweep import tune

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "CudaError",
    "DeviceArray",
    "NoGpuError",
    "NoGpuWarning",
    "Packed",
    "Plan",
    "Tile",
    "TuningWarning",
    "elementwise",
    "load_tiles",
    "load_tuning",
    "matmul",
    "ops",
    "pack",
    "plan",
    "record",
    "tiles",
    "tune",
]


def __getattr__(name: str) -> Any:
    """What is slow to import comes on first use."""
    if name == "tune":
        return import_module("gemm.tuning.sweep").tune
    if name == "torch":
        return import_module("gemm.torch")
    raise AttributeError(f"module 'gemm' has no attribute {name!r}")
