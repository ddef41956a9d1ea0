"""Float32 matrix multiplication on NVIDIA GPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gemm import ops as ops
    from gemm import torch as torch
    from gemm.arrays import DeviceArray as DeviceArray
    from gemm.errors import CompileError as CompileError
    from gemm.errors import CudaError as CudaError
    from gemm.errors import NoGpuError as NoGpuError
    from gemm.errors import NoGpuWarning as NoGpuWarning
    from gemm.fused import elementwise as elementwise
    from gemm.multiply import matmul as matmul
    from gemm.packing import Packed as Packed
    from gemm.packing import pack as pack
    from gemm.planning import Plan as Plan
    from gemm.planning import plan as plan
    from gemm.recording import record as record
    from gemm.tile import Tile as Tile
    from gemm.tile import load_tiles as load_tiles
    from gemm.tile import tiles as tiles
    from gemm.tuned import TuningWarning as TuningWarning
    from gemm.tuned import load_tuning as load_tuning
    from gemm.tuning.sweep import tune as tune

__version__ = "0.1.0"

# Each name is imported on first use, so a program pays only for what it calls.
_NAMES = {
    "arrays": ("DeviceArray",),
    "errors": ("CompileError", "CudaError", "NoGpuError", "NoGpuWarning"),
    "fused": ("elementwise",),
    "multiply": ("matmul",),
    "packing": ("Packed", "pack"),
    "planning": ("Plan", "plan"),
    "recording": ("record",),
    "tile": ("Tile", "load_tiles", "tiles"),
    "tuned": ("TuningWarning", "load_tuning"),
    "tuning.sweep": ("tune",),
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}
__all__ = [*_MODULE_OF, "ops"]


def __getattr__(name: str) -> Any:
    if name in ("ops", "torch"):
        return import_module(f"gemm.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'gemm' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gemm.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
