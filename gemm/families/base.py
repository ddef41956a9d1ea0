"""What dispatcher, tuner and plans know of a kernel family."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, Protocol

from gemm.cost import Cost
from gemm.hardware import Gpu
from gemm.launch import Program
from gemm.problem import Problem, ceil_div

MAX_SPLIT_K = 2**20
LEAST_SPLIT_DEPTH = 384  # a shorter k does not repay split-K's second launch


class Config(NamedTuple):
    """One way to run a problem. The precision "float32" means f16x3 or bf16x6, as the guard decides on the GPU."""

    tile: Any
    split_k: int
    precision: str

    def __str__(self) -> str:
        arithmetic = "f16x3 or bf16x6" if self.precision == "float32" else self.precision
        return f"{self.tile} ({arithmetic}{f', split-K {self.split_k}' if self.split_k > 1 else ''})"


class Family(Protocol):
    """A module with a tile type and these pure functions."""

    ANY_STRIDES: bool  # if not, an operand with no contiguous axis is copied first

    def parse(self, name: str) -> Hashable | None:
        """The tile whose str() is `name`, or None if the name is not this family's."""

    def precisions(self, tile: Any, gpu: Gpu) -> tuple[str, ...]:
        """The arithmetic that the tile offers on this GPU."""

    def tiles_for(self, problem: Problem, gpu: Gpu) -> Iterable[Any]:
        """The tiles worth considering."""

    def splits(self, problem: Problem, tile: Any, precision: str, gpu: Gpu) -> Iterable[int]:
        """The values of split_k worth considering."""

    def fault(self, problem: Problem, config: Config, gpu: Gpu) -> str | None:
        """Why the config may not run the problem, if it may not."""

    def floor(self, problem: Problem, config: Config, gpu: Gpu) -> float:
        """Microseconds that the cost cannot fall below, worked out far more quickly."""

    def cost(self, problem: Problem, config: Config, gpu: Gpu) -> Cost: ...

    def program(self, problem: Problem, config: Config, gpu: Gpu) -> Program: ...


def filling_splits(tiles: int, slots: Iterable[int], k: int, depth: int, least: int = 1) -> list[int]:
    """`least`, and the splits of k in steps of `depth` that bring `tiles` nearest to each count of slots from below."""
    if k < LEAST_SPLIT_DEPTH:
        return [least]
    steps = ceil_div(k, depth)
    wanted = {least} | {min(count // max(tiles, 1), steps, MAX_SPLIT_K) for count in slots}
    return sorted({ceil_div(steps, ceil_div(steps, split)) for split in wanted if split >= least})
