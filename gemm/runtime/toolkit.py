"""Finds NVRTC and the headers of its own release among the installed wheels.

PyTorch, JAX and CuPy may have loaded another NVRTC, so neither what is loaded nor the search path has a say.
"""

from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from cuda.bindings import driver

from gemm.errors import CompileError

LEAST = 12, 8
OLDER_DRIVER = "pip install 'gemm[cu12]', or install driver 580 or newer"

# By CUDA's major version: the wheels of NVRTC, the runtime's headers and CCCL, and a folder in each.
_WHEELS = {
    13: {
        "nvidia-cuda-nvrtc": "nvidia/cu13/lib",
        "nvidia-cuda-runtime": "nvidia/cu13/include",
        "nvidia-cuda-cccl": "nvidia/cu13/include/cccl",
    },
    12: {
        "nvidia-cuda-nvrtc-cu12": "nvidia/cuda_nvrtc/lib",
        "nvidia-cuda-runtime-cu12": "nvidia/cuda_runtime/include",
        "nvidia-cuda-cccl-cu12": "nvidia/cuda_cccl/include",
    },
}


class Toolkit(NamedTuple):
    release: tuple[int, ...]  # major and minor
    versions: tuple[str, ...]  # of its wheels
    library: Path
    headers: tuple[Path, ...]


@cache
def chosen() -> Toolkit:
    """One whose kernels the driver can load: by preference of cuda-bindings' major version, which the extra sets."""
    majors = sorted(_WHEELS, key=lambda major: major != driver.CUDA_VERSION // 1000)
    whole = [found for major in majors if (found := _installed(major))]
    if not whole:
        raise CompileError("no NVRTC has its own headers: pip install 'cuda-toolkit[nvrtc,cudart,cccl]>=12.8'")
    offered = driver_major()
    if usable := [found for found in whole if found.release[0] <= (offered or found.release[0])]:
        return usable[0]
    raise CompileError(f"the NVIDIA driver offers CUDA {offered}, and NVRTC is newer: {OLDER_DRIVER}")


def driver_major() -> int:
    """0 without a driver. Asking does not start it."""
    try:
        return int(driver.cuDriverGetVersion()[1] or 0) // 1000
    except RuntimeError:  # there is no driver library
        return 0


def _installed(major: int) -> Toolkit | None:
    try:
        wheels = {metadata.distribution(name): folder for name, folder in _WHEELS[major].items()}
    except metadata.PackageNotFoundError:
        return None
    versions = tuple(wheel.version for wheel in wheels)
    library, *headers = (Path(str(wheel.locate_file(folder))) for wheel, folder in wheels.items())
    release, runtime = (tuple(map(int, version.split(".")[:2])) for version in versions[:2])
    if release != runtime or not LEAST <= release < (major + 1,):
        return None
    return Toolkit(release, versions, library / f"libnvrtc.so.{major}", tuple(headers))
