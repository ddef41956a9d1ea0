"""Integer device pointers, which only plans take."""

from collections.abc import Callable
from typing import Any

from gemm.arrays.base import Kind


class Pointers(Kind):
    pointer = staticmethod(int)  # type: ignore[assignment]

    def matcher(self, x: Any) -> Callable[[Any], bool] | None:
        return _is_pointer if _is_pointer(x) else None


def _is_pointer(x: Any) -> bool:
    return type(x) is int and 0 < x < 2**64


KIND = Pointers()
