"""What the library needs of a framework: a view of its arrays, its stream and its allocator."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from gemm.problem.layout import Layout
from gemm.runtime.device import get_device
from gemm.runtime.memory import Memory
from gemm.runtime.view import View

Array = Any  # of whichever framework
Reader = Callable[[Any], int | None]  # an argument's pointer or bits, if it is like an earlier one in all else
PairReader = Callable[[Any, Any], tuple[int, int] | None]  # the same of a and b
Allocator = Callable[[int], tuple[Array, int]]  # takes the stream


class Framework:
    """The base class has no arrays, and takes its scratch memory from the library's own pool."""

    name = ""
    to_float32 = "convert it to float32"
    to_device = "copy it to the GPU"
    orders_memory = False  # whether its allocator reuses memory only behind the work on its current stream
    out_of_memory: type[Exception] = MemoryError

    def is_on_host(self, x: Array) -> bool:
        return False

    def view(self, x: Array, name: str, stream: int | None) -> View:
        """Of a device array, for use on `stream`, or on its own stream if that is None."""
        raise NotImplementedError

    def to_numpy(self, x: Array, name: str) -> np.ndarray:
        """A host array's values. For the name "out", its own memory."""
        raise NotImplementedError

    def from_numpy(self, x: np.ndarray) -> Array:
        return x

    def is_transformed(self, x: Array) -> str | None:
        """What the framework would miss if a kernel simply used the array, as in "requires grad"."""
        return None

    def reader(self, x: Array) -> Reader | None:
        """For a Replay; None if arrays like `x` need the checked path every time."""
        return None

    def pair_reader(self, a: Array, b: Array) -> PairReader | None:
        """Only where the framework can read two arrays sooner than one after the other."""
        return None

    def current_stream(self, device: int) -> int | None:
        """For a Replay; None while the framework is in a mode that needs the checked path."""
        return 0

    def using(self, device: int, stream: int) -> AbstractContextManager[object]:
        """Makes `stream` the one that the allocator serves."""
        return nullcontext()

    def empty(self, layout: Layout, device: int, stream: int) -> tuple[Array, int]:
        """A new array with this dense layout, and its pointer."""
        raise NotImplementedError

    def allocator(self, layout: Layout, device: int) -> Allocator:
        """`empty`, for a Replay."""
        return partial(self.empty, layout, device)

    def scratch(self, size: int, device: int, stream: int) -> tuple[object, int]:
        """Bytes that stay ours for the work that is on `stream` when the first value is dropped."""
        memory = Memory(size, get_device(device), stream)
        return memory, memory.pointer

    def corner(self, x: Array, rows: int, cols: int, transposed: bool) -> Array:
        """The first rows and columns of a matrix that `empty` gave."""
        return x[:rows, :cols].T if transposed else x[:rows, :cols]

    def written(self, arrays: tuple[Array, ...]) -> None:
        """Tells the framework that a kernel overwrites the arrays."""

    def export(self, result: Array) -> Array:
        """What `empty` gave, as the user gets it."""
        return result


class Pointers(Framework):
    """Integer device pointers. Only plans take them, and make a View of each with the layout that was planned."""

    def view(self, x: View, name: str, stream: int | None) -> View:
        return x

    def reader(self, x: View) -> Reader | None:
        return _read_pointer if x.pointer else None


def _read_pointer(x: object) -> int | None:
    return x if type(x) is int and 0 < x < 2**64 else None


POINTERS = Pointers()
