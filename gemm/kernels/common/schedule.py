"""How a problem is cut into units of work."""

from gemm.problem.problem import Problem, ceil_div, round_up

SECTOR_BYTES = 32  # what L2 reads and writes at once


class Schedule:
    """A unit is `group` matrices' m x n tiles, over `slice_length` of k.

    `band` rows of tiles are finished before the next are begun. A launch may be for some `columns` alone.
    """

    def __init__(
        self,
        problem: Problem,
        m: int,
        n: int,
        slice_length: int,
        group: int = 1,
        band: int = 16,
        columns: range | None = None,
    ) -> None:
        self.problem, self.m, self.n = problem, m, n
        self.slice_length, self.group, self.band = slice_length, group, band
        self.columns = range(problem.n) if columns is None else columns
        inner, middle, outer = problem.batch
        self.tiles = ceil_div(problem.m, m) * ceil_div(len(self.columns), n) * ceil_div(inner, group) * middle * outer
        self.slices = ceil_div(problem.k, slice_length)
        self.units = self.tiles * self.slices

    @property
    def splits_sectors(self) -> bool:
        """Whether tiles of a large result end within sectors, apart from those that one tile writes whole."""
        p, swapped = row_major(self.problem)
        ends, width = (p.out.row | p.n) * p.out.itemsize, self.m if swapped else self.n
        in_one_piece = p.out.row == p.n <= min(width, 64)
        large = self.slices == 1 and p.outputs >= 2**19
        return p.out.col == 1 and ends % SECTOR_BYTES != 0 and not in_one_piece and large


def slice_length(k: int, split_k: int, depth: int) -> int:
    """The shortest multiple of `depth` that covers k in `split_k` slices."""
    return round_up(max(ceil_div(k, split_k), 1), depth)


def row_major(problem: Problem) -> tuple[Problem, bool]:
    """The problem or its transpose, whichever writes along rows, and whether it was swapped."""
    return (problem, False) if problem.out.along_rows else (problem.transposed(), True)
