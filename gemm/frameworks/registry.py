"""Which framework an array belongs to. A framework's modules are imported when its first array arrives."""

from collections.abc import Callable

from gemm.calls.call import Call
from gemm.calls.packed import Packed
from gemm.frameworks.dlpack import DLPACK
from gemm.frameworks.numpy import NUMPY
from gemm.runtime.framework import Array, Framework

_by_type: dict[type, Framework] = {}


def framework_of(x: Array, name: str) -> Framework:
    if (framework := _by_type.get(type(x))) is None:
        framework = _by_type[type(x)] = _for_type(type(x))
    if framework is DLPACK and not (hasattr(x, "__dlpack__") or hasattr(x, "__cuda_array_interface__")):
        if type(x) is Packed:
            raise TypeError(f"{name} is packed, and only b in gemm.matmul(a, b) can be: pass the array itself")
        raise TypeError(f"{name} is a {type(x).__name__}, not an array: use numpy.asarray({name}, numpy.float32)")
    return framework


def operator_for(call: Call) -> Callable[[Call], Array] | None:
    """A framework's own way to run the product, where it traces, differentiates or distributes it."""
    names = {framework.name for framework in call.frameworks.values()}
    if "jax" in names:
        from gemm.frameworks.jax import operator as jax

        if jax.takes(call):
            return jax.apply
    if "torch" in names:
        from gemm.frameworks.torch import operator as torch

        if torch.takes(call):
            return torch.apply
    return None


def _for_type(cls: type) -> Framework:
    packages = {base.__module__.partition(".")[0] for base in cls.__mro__}
    if "torch" in packages:
        from gemm.frameworks.torch.arrays import TORCH

        return TORCH
    if "cupy" in packages:
        from gemm.frameworks.cupy.arrays import CUPY

        return CUPY
    if packages & {"jax", "jaxlib"} and "numpy" not in packages:
        from gemm.frameworks.jax.arrays import JAX

        return JAX
    return NUMPY if "numpy" in packages else DLPACK
