"""The kinds of array, by type. A framework's module is imported when its first array arrives."""

from importlib import import_module
from typing import Any

from gemm.arrays import pointers
from gemm.arrays.base import Kind
from gemm.arrays.device_array import DeviceArray

__all__ = ["KINDS", "DeviceArray", "Kind", "kind_of"]

_MODULES = {"torch": "torch", "cupy": "cupy", "numpy": "numpy", "jax": "jax", "jaxlib": "jax"}
_UNKNOWN = Kind()


class _Kinds(dict[type, Kind]):
    def __missing__(self, cls: type) -> Kind:
        packages = (base.__module__.partition(".")[0] for base in cls.__mro__)
        module = next((_MODULES[package] for package in packages if package in _MODULES), None)
        kind = self[cls] = import_module(f"{__name__}.{module}").KIND if module else _UNKNOWN
        return kind


KINDS = _Kinds({int: pointers.KIND})


def kind_of(x: Any, name: str) -> Kind:
    kind = KINDS[type(x)]
    if kind in (_UNKNOWN, pointers.KIND) and not (hasattr(x, "__dlpack__") or hasattr(x, "__cuda_array_interface__")):
        raise TypeError(f"{name} is a {type(x).__name__}, not an array: use numpy.asarray({name}, numpy.float32)")
    return kind
