"""What a kernel family makes of a problem and a config."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gemm.problem.function import Function
from gemm.problem.problem import Axis

WORKSPACE_ALIGNMENT = 256
PRODUCT = "gemm_multiply"  # begins the name of every family's main kernel


class Launch(NamedTuple):
    source: str
    kernel: str  # its name in a profiler: gemm, the step, and what tells it from others, joined by underscores
    blocks: int
    threads: tuple[int, int]
    shared_bytes: int
    swapped: bool  # the kernel gets b as its a, and a as its b
    fixed: bytes  # the arguments that are the same at every run
    may_start_early: bool = True  # while the kernel before it drains, on a GPU that can
    advance: tuple[int, ...] = ()  # bytes that the arrays move by, for this launch and all after it; in `outer`'s order


@dataclass
class Program:
    function: Function
    launches: tuple[Launch, ...]
    workspace_size: int
    itemsizes: tuple[int, ...]  # of a, b, c, out and each extra, which is what their pointers are multiples of
    outer: tuple[Axis, ...]  # the launches repeat along these; strides are in bytes, of out, c, each extra, a and b
    make_without_product: Callable[[], tuple[Launch, ...]]

    @cached_property
    def without_product(self) -> tuple[Launch, ...]:
        """What runs instead where alpha or k is 0. Few programs ever do."""
        return self.make_without_product()

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(launch.source for launch in self.launches + self.without_product))
