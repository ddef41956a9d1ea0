"""The table of CUTLASS SIMT tiles."""

import os
from dataclasses import dataclass
from functools import cache
from math import log2

from gemm import configs
from gemm.base import memo
from gemm.base.sheets import read_sheet, whole_number
from gemm.errors import integer

COLUMNS = ("m", "n", "k", "warp_m", "warp_n", "warp_k", "stages")

_added: list["Tile"] = []


@dataclass(frozen=True)
class Tile:
    """A threadblock shape and a warp shape, each (m, n, k), and the number of pipeline stages."""

    threadblock: tuple[int, int, int]
    warp: tuple[int, int, int]
    stages: int = 2

    def __post_init__(self) -> None:
        for name in ("threadblock", "warp"):
            shape = getattr(self, name)
            if not isinstance(shape, tuple | list) or len(shape) != 3:
                raise ValueError(f"a tile's {name} shape must be (m, n, k), not {shape!r}")
            object.__setattr__(self, name, tuple(integer(f"a {name} size", size, 1, 4096) for size in shape))
        object.__setattr__(self, "stages", integer("stages", self.stages, 2, 8))

    @classmethod
    def of(cls, m: int, n: int, k: int, warp_m: int, warp_n: int, warp_k: int, stages: int = 2) -> "Tile":
        return cls((m, n, k), (warp_m, warp_n, warp_k), stages)

    @property
    def warps(self) -> tuple[int, int]:
        return self.threadblock[0] // self.warp[0], self.threadblock[1] // self.warp[1]

    @property
    def threads(self) -> int:
        return 32 * self.warps[0] * self.warps[1]

    def fault(self) -> str | None:
        """Why CUTLASS could not instantiate it for all four transposes, if it could not."""
        (m, n, k), (warp_m, warp_n, warp_k) = self.threadblock, self.warp
        if k != 8 or warp_k != 8:
            return "k must be 8 in both"
        if any(size & (size - 1) for size in (m, n, warp_m, warp_n)):
            return "every size must be a power of two"
        if warp_m > m or warp_n > n:
            return "the warp must fit in the threadblock"
        if not (8 <= warp_m <= 64 and 16 <= warp_n <= 64):
            return "the warp's m must be from 8 to 64 and its n from 16 to 64"
        if m > 256 or not 32 <= n <= 256:
            return "the threadblock's m may be at most 256, and its n from 32 to 256"
        if self.threads > (most := min(512, 8 * m, 8 * n, 256 if warp_m * warp_n > 2048 else 512)):
            return f"it makes {self.threads} threads, and these shapes allow {most}: use a larger warp"
        return None

    def distance(self, other: "Tile") -> float:
        mine, theirs = ((*tile.threadblock, *tile.warp, tile.stages) for tile in (self, other))
        return sum(abs(log2(x / y)) for x, y in zip(mine, theirs, strict=True))

    def __str__(self) -> str:
        return "{}x{}x{}_{}x{}x{}_{}".format(*self.threadblock, *self.warp, self.stages)


@cache
def built_in() -> tuple[Tile, ...]:
    return tuple(Tile.of(*(int(row[column]) for column in COLUMNS)) for row in configs.rows("tiles.csv"))


def tiles() -> tuple[Tile, ...]:
    """The SIMT tile table: the built-in tiles, then the user's."""
    return (*built_in(), *_added)


def load_tiles(path: str | os.PathLike[str]) -> None:
    """Adds the rows of a CSV file to the table, for `tile=` and the tuner. One invalid row adds none."""
    spellings = {column: column.replace("_", "") for column in COLUMNS} | {"stages": "(n|num)?stages"}
    for tile in read_sheet(path, COLUMNS[:2] + COLUMNS[3:5], spellings, _from_row, suspect="warp.*|.*stage.*"):
        if tile not in tiles():
            _added.append(tile)
    memo.forget()


def _from_row(row: dict[str, str]) -> Tile:
    row = {"k": "8", "warp_k": row.get("k", "8"), "stages": "2"} | row
    tile = Tile.of(*(whole_number(column, row[column]) for column in COLUMNS))
    if reason := tile.fault():
        raise ValueError(f"threadblock {tile.threadblock} with warp {tile.warp} is not a valid tile: {reason}")
    return tile
