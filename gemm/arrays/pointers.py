"""Integer device pointers, which only plans take."""

from collections.abc import Hashable
from typing import Any

from gemm.arrays.base import INDIRECT, Kind


class Pointers(Kind):
    def read(self, x: Any) -> tuple[Hashable, int]:
        return ("pointer", x) if type(x) is int and 0 < x < 2**64 else INDIRECT


KIND = Pointers()
