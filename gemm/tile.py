"""The table of CUTLASS SIMT tiles."""

from dataclasses import dataclass
from functools import cache
from math import log2

from gemm import configs
from gemm.errors import integer

COLUMNS = ("m", "n", "k", "warp_m", "warp_n", "warp_k", "stages")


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

    def distance(self, other: "Tile") -> float:
        mine, theirs = ((*tile.threadblock, *tile.warp, tile.stages) for tile in (self, other))
        return sum(abs(log2(x / y)) for x, y in zip(mine, theirs, strict=True))

    def __str__(self) -> str:
        return "{}x{}x{}_{}x{}x{}_{}".format(*self.threadblock, *self.warp, self.stages)


@cache
def _table() -> list[Tile]:
    return [Tile.of(*(int(row[column]) for column in COLUMNS)) for row in configs.rows("tiles.csv")]


def tiles() -> tuple[Tile, ...]:
    """The SIMT tile table."""
    return tuple(_table())
