"""What dispatcher, tuner and plans know of a kernel family."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from gemm.kernels.gpu import Gpu
from gemm.kernels.program import Program
from gemm.problem.problem import Problem, ceil_div

MAX_SPLIT_K = 2**20
LEAST_SPLIT_DEPTH = 384  # a shorter k does not repay split-K's second launch

# Each arithmetic, and how a kernel's name spells it. "guarded" is f16x3 or bf16x6, as the guard decides on the GPU.
ARITHMETICS = {"ieee": "ieee", "bf16x6": "bf16x6", "f16x3": "f16x3", "guarded": "f16x3 or bf16x6"}

# Named amounts by limit. Those under "serial" add to the time; every other limit runs beside the rest.
Cost = dict[str, dict[str, float]]

TileType = TypeVar("TileType", bound=Hashable)


class Config(NamedTuple, Generic[TileType]):
    """One way to run a problem. Its str() is the kernel's name."""

    tile: TileType
    split_k: int
    arithmetic: str

    @property
    def precision(self) -> str:
        """What a user asks for to get this arithmetic, which is how plans and tuning files tell it."""
        return "float32" if self.arithmetic == "guarded" else self.arithmetic

    def __str__(self) -> str:
        return f"{self.tile} ({ARITHMETICS[self.arithmetic]}{f', split-K {self.split_k}' if self.split_k > 1 else ''})"


class Family(ABC, Generic[TileType]):
    """Every method is a pure function. A tile is hashable, and its str() is its name."""

    name: str
    tile_type: type[TileType]
    hardware = "any GPU"  # what it runs on, as an error would say it
    any_strides = True  # if not, an operand with no contiguous axis is copied first
    outruns_cublas = True  # if not, a framework keeps the products that this family would get
    sums_alike = False  # whether all its tiles give a batch-invariant problem the same bits, at one split_k
    compile_seconds = 1.0  # of one kernel, roughly: the price of a place in the catalogue
    named_split_k: int | None = None  # for a tile that the caller names; None leaves it to the cost model

    @abstractmethod
    def tiles(self) -> Sequence[TileType]:
        """All that `gemm tiles` lists."""

    def parse(self, name: str) -> TileType | None:
        """The tile of that name, or None if the name is not this family's."""
        return next((tile for tile in self.tiles() if str(tile) == name), None)

    def arithmetics(self, tile: TileType) -> tuple[str, ...]:
        return ("ieee",)

    def runs_on(self, gpu: Gpu) -> bool:
        return True

    @abstractmethod
    def tiles_for(self, problem: Problem, gpu: Gpu, among: Sequence[TileType] | None = None) -> Iterable[TileType]:
        """The few tiles that the cost model should weigh for the problem: among these, or else among all."""

    def mirrored(self, tile: TileType) -> TileType:
        """The tile that runs the transposed problem by the same kernel."""
        return tile

    def tiles_to_tune(self, exhaustive: bool, gpu: Gpu) -> Sequence[TileType]:
        """The tiles that the tuner tries whatever the cost model says of them."""
        return self.tiles() if exhaustive else ()

    @abstractmethod
    def splits(self, problem: Problem, tile: TileType, arithmetic: str, gpu: Gpu) -> Iterable[int]:
        """The values of split_k worth considering."""

    @abstractmethod
    def fault(self, problem: Problem, config: Config[TileType], gpu: Gpu) -> str | None:
        """Why the config may not run the problem, if it may not."""

    @abstractmethod
    def floor(self, problem: Problem, config: Config[TileType], gpu: Gpu) -> float:
        """Microseconds that the cost cannot fall below, worked out far more quickly."""

    @abstractmethod
    def cost(self, problem: Problem, config: Config[TileType], gpu: Gpu) -> Cost:
        """Each amount is a first guess in microseconds, and its name has a weight in configs/costs-*.json."""

    @abstractmethod
    def program(self, problem: Problem, config: Config[TileType], gpu: Gpu) -> Program: ...

    def packing(self, problem: Problem, gpu: Gpu) -> Program | None:
        """Prepares the problem's b alone, if that saves the family work. Its workspace is what gemm.pack keeps."""
        return None


def filling_splits(tiles: int, slots: Iterable[int], k: int, depth: int, least: int = 1) -> list[int]:
    """`least`, and the splits of k in steps of `depth` that bring `tiles` nearest to each count of slots from below."""
    if k < LEAST_SPLIT_DEPTH:
        return [least]
    steps = ceil_div(k, depth)
    wanted = {least} | {min(count // max(tiles, 1), steps, MAX_SPLIT_K) for count in slots}
    return sorted({ceil_div(steps, ceil_div(steps, split)) for split in wanted if split >= least})


def shared_memory_fault(needed: int, gpu: Gpu) -> str | None:
    if needed > gpu.shared_bytes:
        return f"it needs {needed:,} bytes of shared memory, and {gpu.name} has {gpu.shared_bytes:,}"
    return None
