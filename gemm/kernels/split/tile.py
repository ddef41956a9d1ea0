"""What the tiles of the tensor-core families have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self, TypeVar

from gemm.problem.problem import ceil_div

MAX_PANEL = 128  # a thread holds a panel's sums beside the tile's totals
WARP_ROWS = 16


@dataclass(frozen=True)
class SplitTile(ABC):
    """`rows` of one operand, streamed as float32, against `width` rows of the other."""

    rows: int
    width: int
    presplit: bool = False  # the other operand is split by a launch of its own; a name spells this "packed"
    swapped: bool = False  # b is the streamed operand

    prefix: ClassVar[str]

    @cached_property
    def panels(self) -> int:
        return ceil_div(self.width, MAX_PANEL)

    @cached_property
    def panel(self) -> int:
        return self.width // self.panels

    @property
    @abstractmethod
    def threads(self) -> int: ...

    @property
    @abstractmethod
    def resident(self) -> int:
        """Blocks an SM, as far as registers go."""

    @property
    @abstractmethod
    def patch_floats(self) -> int:
        """A warp's way to the result, and a quarter of plain.cuh's ring."""

    @abstractmethod
    def shared_bytes(self, arithmetic: str) -> int: ...

    def mirrored(self) -> Self:
        return replace(self, swapped=not self.swapped)

    def __str__(self) -> str:
        return f"{self.prefix}_{self.rows}x{self.width}{'_packed' * self.presplit}{'_swapped' * self.swapped}"


TileType = TypeVar("TileType", bound=SplitTile)


def with_mirror_images(tiles: Iterable[TileType]) -> tuple[TileType, ...]:
    return tuple(tile for plain in tiles for tile in (plain, plain.mirrored()))
