"""The small family's tiles, and which of them suit a problem's sizes."""

from dataclasses import dataclass
from functools import cache, cached_property

from gemm.problem.problem import power_of_two_from

THREADS = 128
MAX_STAGE_FLOATS = 6144
SHORT = 32  # a side up to this long is covered by one tile
LONG = 4096  # sizes past this suit the same tiles


@dataclass(frozen=True, order=True)
class SmallTile:
    """A block multiplies `group` matrices' m x n tiles, k deep at a time. Every size is a power of two."""

    group: int
    m: int
    n: int
    k: int

    threads = THREADS

    @cached_property
    def sums(self) -> int:
        return self.group * self.m * self.n

    @property
    def is_valid(self) -> bool:
        powers = all(size == power_of_two_from(size) for size in (self.group, self.m, self.n, self.k))
        fits = (
            self.group <= _most_matrices(self.m, self.n) and self.group * (self.m + self.n) * self.k <= MAX_STAGE_FLOATS
        )
        return powers and fits and self.k >= 4 and self.sums * self.k >= 4 * THREADS

    @cached_property
    def share(self) -> tuple[int, int]:
        """The rows and columns of one thread's sums: 4 x 4 if the block can, but fewer to leave it 16 of k."""
        rows, cols = min(self.m, 4), min(self.n, 4)
        if self.sums > THREADS * rows * cols:
            return 8, cols
        while rows * cols > 1 and self.sums * max(self.k // 16, 1) < THREADS * rows * cols:
            rows, cols = (rows // 2, cols) if rows >= cols else (rows, cols // 2)
        return rows, cols

    @cached_property
    def lanes(self) -> int:
        """Threads that share k."""
        return THREADS * self.share[0] * self.share[1] // self.sums

    @cached_property
    def step_cycles(self) -> float:
        """Roughly, for a block: the loop, the multiply-adds with their shared reads, and the copies."""
        rows, cols = self.share
        products, copied = self.sums * self.k, self.group * (self.m + self.n) * self.k
        return 100 + (products * (1 + 2 * (rows + cols) / (rows * cols)) + 6 * copied) / THREADS

    def __str__(self) -> str:
        return f"small_{self.group}x{self.m}x{self.n}x{self.k}"


def _most_matrices(m: int, n: int) -> int:
    """That a block can hold, at 4 x 4 sums a thread, or 8 x 4 in a matrix of 32 x 32 or more."""
    return THREADS * (8 if min(m, n) >= 32 else min(m, 4)) * min(n, 4) // (m * n)


@cache
def suited_to(batch: int, m: int, n: int, k: int) -> list[SmallTile]:
    """For sizes that are powers of two, up to LONG."""

    def sides(size: int, other: int) -> set[int]:
        if size <= SHORT and other <= SHORT:
            return {size}
        choices = (
            (16, 32, 64, 128) if other > SHORT else (8, 16, 32, 64, 128, 512) if other > 2 else (2, 8, 32, 128, 512)
        )
        return {min(size, side) for side in choices}

    found = []
    for rows in sorted(sides(m, n)):
        for cols in sorted(sides(n, m)):
            for floats in (MAX_STAGE_FLOATS, MAX_STAGE_FLOATS // 2):
                room = power_of_two_from(floats // (rows + cols) + 1) // 2
                depth = min(max(k, 4), room)
                group = max(min(batch, room // depth, _most_matrices(rows, cols)), 1)
                tile = SmallTile(group, rows, cols, max(depth, 4 * THREADS // (group * rows * cols)))
                if tile.is_valid and tile not in found:
                    found.append(tile)
    return found
