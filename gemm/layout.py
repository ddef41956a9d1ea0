"""The shape and strides of one array, and whether arrays share memory."""

from functools import lru_cache
from math import prod
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    itemsize: int = 4

    @classmethod
    def dense(cls, shape: tuple[int, ...], itemsize: int = 4) -> "Layout":
        return cls(
            shape, tuple(prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape))), itemsize
        )

    @classmethod
    def of_bytes(cls, shape: tuple[int, ...], strides: tuple[int, ...] | None, itemsize: int, name: str) -> "Layout":
        """From strides in bytes; None means dense."""
        if strides is None:
            return cls.dense(shape, itemsize)
        if any(stride % itemsize for size, stride in zip(shape, strides, strict=True) if size > 1):
            raise ValueError(f"{name} has byte strides {strides}, which are not whole elements: copy it")
        return cls(shape, tuple(stride // itemsize for stride in strides), itemsize)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def span(self) -> tuple[int, int]:
        """The first byte and one past the last, from the array's pointer."""
        if not self.size:
            return 0, 0
        reaches = [(size - 1) * stride * self.itemsize for size, stride in zip(self.shape, self.strides, strict=True)]
        return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + self.itemsize

    def broadcast_to(self, shape: tuple[int, ...], name: str) -> "Layout":
        """The same elements seen as `shape`, with stride 0 on every axis that had length 1."""
        extra = len(shape) - len(self.shape)
        if extra < 0 or any(size not in (1, goal) for size, goal in zip(self.shape, shape[extra:], strict=True)):
            hint = ": for one value a row, write x[:, None]" if self.shape == shape[-2:-1] != () else ""
            raise ValueError(f"{name} has shape {self.shape}, which does not broadcast to {shape}{hint}")
        kept = (stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        return Layout(shape, (0,) * extra + tuple(kept), self.itemsize)

    def without_repeated_matrices(self) -> "Layout":
        """With length 1 on every batch axis that has stride 0."""
        batch = (size if stride else min(size, 1) for size, stride in zip(self.shape[:-2], self.strides, strict=False))
        return self._replace(shape=(*batch, *self.shape[-2:]))

    def transposed(self) -> "Layout":
        shape, strides = ((*values[:-2], values[-1], values[-2]) for values in (self.shape, self.strides))
        return Layout(shape, strides, self.itemsize)

    def with_axis(self, position: int) -> "Layout":
        """With a new axis of length 1 that has `position` axes after it."""
        at = len(self.shape) - position
        shape, strides = (*self.shape[:at], 1, *self.shape[at:]), (*self.strides[:at], 0, *self.strides[at:])
        return Layout(shape, strides, self.itemsize)

    def overlaps_itself(self) -> bool:
        """True unless each axis steps over all that the finer axes cover."""
        reach = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride <= reach and self.size:
                return True
            reach += (size - 1) * stride
        return False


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
    def stand_in(layout: Layout, address: int) -> np.ndarray:  # NumPy only does arithmetic on the address
        strides = tuple(stride * layout.itemsize for stride in layout.strides)
        fields = {"shape": layout.shape, "strides": strides, "typestr": f"|V{layout.itemsize}", "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=fields | {"data": (address, True)}))

    # Some NumPy releases type max_work as -1 or 0, though it takes any bound.
    return bool(np.may_share_memory(stand_in(first, 2**62 + distance), stand_in(second, 2**62), max_work=10_000))  # type: ignore[arg-type]
