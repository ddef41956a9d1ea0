"""The library's own exceptions and warning, and the checks that every count and flag go through."""

import operator
from typing import Any


class NoGpuError(RuntimeError):
    """The call needs an NVIDIA GPU that this library can use, and there is none."""


class NoGpuWarning(UserWarning):
    """Host arrays were multiplied by NumPy because the machine has no NVIDIA GPU."""


class CompileError(RuntimeError):
    """NVRTC refused a kernel. The message holds its log."""


class CudaError(RuntimeError):
    """The CUDA driver reported an error."""


def integer(name: str, value: Any, least: int, most: int) -> int:
    """`value` as an int in [least, most], or an error that names it."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least:,} to {most:,}, not {number:,}")
    return number


def flag(name: str, value: Any) -> bool:
    if value not in (False, True):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)
