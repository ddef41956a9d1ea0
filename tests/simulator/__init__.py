"""Two simulated H100s, for machines with no GPU.

`driver` stands in for the CUDA driver's functions, over host memory, and `launches` evaluates each kernel's packed
arguments with NumPy. All of the library's Python runs unchanged above them. `pytorch` and `cupy` put those frameworks'
arrays on the simulated GPUs. Nothing here says whether the device code is right: `tests/gpu` does.
"""

import sys
from importlib.util import find_spec

from cuda.bindings import driver as bindings

from simulator import launches
from simulator.driver import Driver

DRIVER = Driver()


def has_real_gpu():
    try:
        return not bindings.cuInit(0)[0]
    except RuntimeError:  # there is no driver library
        return False


def install(frameworks=("torch", "jax", "cupy")):
    """Must come before the library's first use."""
    for name in dir(DRIVER):
        if name.startswith("cu"):
            setattr(bindings, name, getattr(DRIVER, name))
    launches.install()
    if "cupy" in frameworks:
        from simulator import cupy

        sys.modules["cupy"], sys.modules["cupy.cuda"] = cupy.module(DRIVER)
    if "torch" in frameworks and find_spec("torch"):
        from simulator import pytorch

        pytorch.install(DRIVER)
