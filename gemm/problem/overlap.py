"""Whether writing a result would change what is still to be read."""

from functools import lru_cache

import numpy as np

from gemm.problem.layout import Layout
from gemm.problem.signature import Signature


class Overlap:
    """Tells it from the pointers of arrays with one signature."""

    def __init__(self, signature: Signature) -> None:
        s, self._out = signature, signature.out or signature.dense_out
        self._inputs = {"a": s.a, "b": s.b} | s.beside
        near = [nearness(x, self._out) if x else range(0) for x in (s.a, s.b, s.c)]
        self._bounds = tuple(bound for distances in near for bound in (distances.start, distances.stop))
        whole = self._out.broadcast_to(self._out.shape, "out")
        self._may_be_out = {
            name
            for name, x in s.beside.items()
            if x and x.broadcast_to(whole.shape, name).strides == whole.strides and x.itemsize == whole.itemsize
        }

    def find(self, a: int, b: int, c: int, out: int, extras: tuple[int, ...]) -> str | None:
        """The name of an operand that `out` overlaps. `c` and the extras may be `out` itself."""
        a_low, a_high, b_low, b_high, c_low, c_high = self._bounds
        near_c = c and c_low <= c - out < c_high and (c != out or "c" not in self._may_be_out)
        if a_low <= a - out < a_high or b_low <= b - out < b_high or near_c or extras:
            for (name, layout), pointer in zip(self._inputs.items(), (a, b, c, *extras), strict=True):
                in_place = pointer == out and name in self._may_be_out
                if layout and not in_place and share_memory(layout, self._out, pointer - out):
                    return name
        return None


def share_memory(first: Layout, second: Layout, distance: int) -> bool:
    """Whether the arrays have a byte in common when `first` starts `distance` bytes after `second`."""
    return distance in nearness(first, second) and _interleave_and_meet(first, second, distance)


@lru_cache(maxsize=1024)
def nearness(first: Layout, second: Layout) -> range:
    """The distances at which the spans of the two arrays meet."""
    (low, high), (second_low, second_high) = first.span, second.span
    return range(second_low - high + 1, second_high - low) if first.size and second.size else range(0)


@lru_cache(maxsize=1024)
def _interleave_and_meet(first: Layout, second: Layout, distance: int) -> bool:
    """NumPy only does arithmetic on the addresses. Its stubs type max_work as -1 or 0, though it takes any bound."""
    return bool(np.may_share_memory(first.array_at(2**62 + distance), second.array_at(2**62), max_work=10_000))  # type: ignore[arg-type]
