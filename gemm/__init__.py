"""Float32 matrix multiplication on NVIDIA GPUs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gemm import cupy as cupy
    from gemm import jax as jax
    from gemm import ops as ops
    from gemm import torch as torch
    from gemm.api.elementwise import elementwise as elementwise
    from gemm.api.matmul import matmul as matmul
    from gemm.api.pack import pack as pack
    from gemm.api.plan import Plan as Plan
    from gemm.api.plan import plan as plan
    from gemm.api.record import record as record
    from gemm.calls.packed import Packed as Packed
    from gemm.calls.reports import Report as Report
    from gemm.calls.reports import report as report
    from gemm.dispatch.tuned import TuningWarning as TuningWarning
    from gemm.dispatch.tuned import load_tuning as load_tuning
    from gemm.errors import CompileError as CompileError
    from gemm.errors import CudaError as CudaError
    from gemm.errors import NoGpuError as NoGpuError
    from gemm.errors import NoGpuWarning as NoGpuWarning
    from gemm.frameworks.device_array import DeviceArray as DeviceArray
    from gemm.kernels.simt.table import Tile as Tile
    from gemm.kernels.simt.table import load_tiles as load_tiles
    from gemm.kernels.simt.table import tiles as tiles
    from gemm.tuning.sweep import tune as tune

__version__ = "0.1.0"

# Each name is imported on first use, so a program pays only for what it calls.
_NAMES = {
    "frameworks.device_array": ("DeviceArray",),
    "errors": ("CompileError", "CudaError", "NoGpuError", "NoGpuWarning"),
    "api.elementwise": ("elementwise",),
    "api.matmul": ("matmul",),
    "api.pack": ("pack",),
    "calls.packed": ("Packed",),
    "calls.reports": ("Report", "report"),
    "api.plan": ("Plan", "plan"),
    "api.record": ("record",),
    "kernels.simt.table": ("Tile", "load_tiles", "tiles"),
    "dispatch.tuned": ("TuningWarning", "load_tuning"),
    "tuning.sweep": ("tune",),
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}
__all__ = [*_MODULE_OF, "ops"]


def __getattr__(name: str) -> Any:
    if name in ("cupy", "jax", "ops", "torch"):
        return import_module(f"gemm.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'gemm' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gemm.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
