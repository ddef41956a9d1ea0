"""The shape, strides and dtype of one array."""

from math import prod
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from gemm.problem.dtypes import itemsize_of, name_of, numpy_dtype


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype: str = "float32"

    @classmethod
    def dense(cls, shape: tuple[int, ...], dtype: str = "float32") -> "Layout":
        strides, stride = [], 1
        for size in reversed(shape):
            strides.append(stride)
            stride *= size or 1
        return cls(shape, tuple(strides[::-1]), dtype)

    @classmethod
    def of_bytes(cls, shape: tuple[int, ...], strides: tuple[int, ...] | None, dtype: np.dtype, name: str) -> "Layout":
        """From strides in bytes; None means dense."""
        if strides is None:
            return cls.dense(shape, name_of(dtype))
        itemsize = dtype.itemsize or 1
        if any(stride % itemsize for size, stride in zip(shape, strides, strict=True) if size > 1):
            raise ValueError(f"{name} has byte strides {strides}, which are not whole elements: copy it")
        return cls(shape, tuple([stride // itemsize for stride in strides]), name_of(dtype))

    @property
    def itemsize(self) -> int:
        return itemsize_of(self.dtype)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.itemsize for stride in self.strides)

    @property
    def span(self) -> tuple[int, int]:
        """The first byte and one past the last, from the array's pointer."""
        if not self.size:
            return 0, 0
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.byte_strides, strict=True)]
        return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + self.itemsize

    def broadcast_to(self, shape: tuple[int, ...], name: str) -> "Layout":
        """The same elements seen as `shape`, with stride 0 on every axis that had length 1."""
        check_broadcast(self.shape, shape, name)
        return self.spread_to(shape)

    def spread_to(self, shape: tuple[int, ...]) -> "Layout":
        """`broadcast_to`, unchecked."""
        kept = [stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True)]
        return Layout(shape, (0,) * (len(shape) - len(kept)) + tuple(kept), self.dtype)

    def without_repeated_matrices(self) -> "Layout":
        """With length 1 on every batch axis that has stride 0."""
        batch = (size if stride else min(size, 1) for size, stride in zip(self.shape[:-2], self.strides, strict=False))
        return self._replace(shape=(*batch, *self.shape[-2:]))

    def transposed(self) -> "Layout":
        shape, strides, dtype = self
        return Layout((*shape[:-2], shape[-1], shape[-2]), (*strides[:-2], strides[-1], strides[-2]), dtype)

    def with_axis(self, position: int) -> "Layout":
        """With a new axis of length 1 that has `position` axes after it."""
        at = len(self.shape) - position
        shape, strides = (*self.shape[:at], 1, *self.shape[at:]), (*self.strides[:at], 0, *self.strides[at:])
        return Layout(shape, strides, self.dtype)

    def overlaps_itself(self) -> bool:
        """True unless each axis steps over all that the finer axes cover."""
        reach = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride <= reach and self.size:
                return True
            reach += (size - 1) * stride
        return False

    def array_at(self, address: int) -> np.ndarray:
        """A NumPy array over the host memory there, which it neither owns nor has read."""
        fields = {"shape": self.shape, "strides": self.byte_strides, "typestr": f"|V{self.itemsize}", "version": 3}
        words = np.asarray(SimpleNamespace(__array_interface__=fields | {"data": (address, False)}))
        return words.view(numpy_dtype(self.dtype))


def check_broadcast(shape: tuple[int, ...], goal: tuple[int, ...], name: str) -> None:
    added = len(goal) - len(shape)
    if added < 0 or any([size != 1 and size != goal[added + axis] for axis, size in enumerate(shape)]):  # noqa: C419
        hint = ": for one value a row, write x[:, None]" if shape == goal[-2:-1] != () else ""
        raise ValueError(f"{name} has shape {shape}, which does not broadcast to {goal}{hint}")
