"""What a kernel family makes of a problem: source, launches and workspace. Mirrors kernels/arguments.cuh."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from gemm.function import ITEMSIZES, Function
from gemm.problem import Problem, Strides, ceil_div, power_of_two_from, round_up

WORKSPACE_ALIGNMENT = 256
MAX_WORK = 2**31 - 2**16
FINISH_THREADS = 256
HOT_FLOATS, HOT_READERS = 4096, 256  # an operand this small, with this many blocks, must come through L1

HEAD = struct.Struct("<5Q2f")  # the first arguments: a, b, c, out, workspace, alpha, beta
_REGIONS = ("partials", "planes", "maxima", "scales", "evidence")


def extras_struct(function: Function) -> struct.Struct:
    """What follows HEAD. The array has a slot even for a function with no extras."""
    return struct.Struct(f"<{max(len(function.extra_bytes), 1)}Q")


class Launch(NamedTuple):
    kernel: str
    blocks: int
    threads: tuple[int, int]
    shared_bytes: int
    swapped: bool  # the kernel gets b as its a, and a as its b
    fixed: bytes  # the arguments after HEAD and the extras


@dataclass(frozen=True)
class Program:
    source: str
    function: Function
    launches: tuple[Launch, ...]
    without_product: tuple[Launch, ...]  # what runs instead where alpha or k is 0
    workspace_size: int


class Schedule:
    """A problem cut into units of work: `group` matrices' m x n tiles, over `slice_length` of k.

    `band` rows of tiles are finished before the next are begun.
    """

    def __init__(self, problem: Problem, m: int, n: int, slice_length: int, group: int = 1, band: int = 16) -> None:
        self.problem, self.m, self.n, self.slice_length, self.group, self.band = (
            problem,
            m,
            n,
            slice_length,
            group,
            band,
        )
        inner, middle, outer = problem.batch
        self.tiles = ceil_div(problem.m, m) * ceil_div(problem.n, n) * ceil_div(inner, group) * middle * outer
        self.slices = ceil_div(problem.k, slice_length)
        self.units = self.tiles * self.slices

    @property
    def splits_sectors(self) -> bool:
        """Whether tiles of a large result end within 32-byte sectors, apart from those that one tile writes whole."""
        p, swapped = row_major(self.problem)
        ends, width = (p.out.row | p.n) * ITEMSIZES[p.function.result], self.m if swapped else self.n
        in_one_piece = p.out.row == p.n <= min(width, 64)
        return p.out.col == 1 and ends % 32 != 0 and not in_one_piece and self.slices == 1 and p.outputs >= 2**19


def slice_length(k: int, split_k: int, depth: int) -> int:
    """The shortest multiple of `depth` that covers k in `split_k` slices."""
    return round_up(max(ceil_div(k, split_k), 1), depth)


def row_major(problem: Problem) -> tuple[Problem, bool]:
    """The problem or its transpose, whichever writes along rows, and whether it was swapped."""
    return (problem, False) if problem.out.along_rows else (problem.transposed(), True)


def prelude(problem: Problem) -> str:
    """The start of every source: the problem's function, with how its extras repeat along the result's lines."""
    return problem.function.source([(not view.col, not view.row) for view in row_major(problem)[0].extras])


def partial_size(problem: Problem) -> int:
    """Elements in one slice's partial sums."""
    problem, _ = row_major(problem)
    return problem.count * problem.m * round_up(problem.n, 4)


def finish_lanes(problem: Problem, slices: int) -> int:
    """How many threads share the partial sums of four elements: more where the result alone is too few."""
    return min(power_of_two_from(ceil_div(slices, 4)), power_of_two_from(2**18 // max(partial_size(problem), 1)), 128)


class Builder:
    """Lays out the workspace of a problem, and adds to a family's launches the one that ends split-K."""

    def __init__(
        self, problem: Problem, slices: int, regions: Mapping[str, int] | None = None, ready: tuple[int, ...] = ()
    ) -> None:
        """`regions` are sizes in bytes. `ready` has the same regions' offsets from b, where gemm.pack filled them."""
        self._problem, self._slices, self._ready = problem, slices, ready or (0,) * len(_REGIONS)
        regions = {**(regions or {}), "partials": 4 * slices * partial_size(problem) if slices > 1 else 0}
        self.offsets = [0]
        for name in _REGIONS:
            self.offsets.append(self.offsets[-1] + round_up(regions.get(name, 0), WORKSPACE_ALIGNMENT))

    def launch(
        self, kernel: str, schedule: Schedule, swapped: bool, threads: int, shared_bytes: int = 0, blocks: int = 0
    ) -> Launch:
        """`schedule` is over the transposed problem if `swapped`. By default there is a block for each unit of work."""
        if max(schedule.units, blocks) > MAX_WORK:
            raise ValueError(f"{self._problem} is too large for this tile: it makes over {MAX_WORK:,} blocks")
        fixed = self._arguments(schedule, swapped, schedule.slices)
        return Launch(kernel, blocks or schedule.units, (threads, 1), shared_bytes, swapped, fixed)

    def program(self, source: str, launches: list[Launch]) -> Program:
        function = self._problem.function
        finish = '#include "finish.cuh"\n' + entry_point("finish", "gemm::finish", FINISH_THREADS)
        if not self._problem.outputs:
            return Program(prelude(self._problem) + finish, function, (), (), 0)
        without_product = (self._finish(0),)
        if not self._problem.k:
            return Program(prelude(self._problem) + finish, function, (), without_product, 0)
        if self._slices > 1:
            launches = [*launches, self._finish(self._slices)]
        return Program(
            prelude(self._problem) + source + finish, function, tuple(launches), without_product, self.offsets[-1]
        )

    def _finish(self, slices: int) -> Launch:
        problem, swapped = row_major(self._problem)
        lanes = finish_lanes(problem, slices)
        across = FINISH_THREADS // lanes
        fixed = self._arguments(Schedule(problem, problem.m, problem.n, 1, problem.batch[0]), swapped, slices)
        return Launch("finish", ceil_div(partial_size(problem) // 4, across), (across, lanes), 0, swapped, fixed)

    def _arguments(self, schedule: Schedule, swapped: bool, slices: int) -> bytes:
        p = schedule.problem
        finished, finish_swapped = row_major(self._problem)
        pitch = round_up(finished.n, 4)
        partials = Strides(pitch, 1, _dense(p.batch, finished.m * pitch))
        views = (
            p.a,
            p.b,
            p.c,
            p.out,
            partials if swapped == finish_swapped else partials.transposed(),
            *(p.extras or [p.c]),
        )
        down, across = max(ceil_div(p.m, schedule.m), 1), max(ceil_div(p.n, schedule.n), 1)
        band = min(down, schedule.band)
        groups = ceil_div(p.batch[0], schedule.group)
        divisors = (down * across, band * across, band, down % band or band, slices, groups, p.batch[1])
        hot = (
            prod(p.distinct(x)) * rows * p.k <= HOT_FLOATS and schedule.units >= HOT_READERS
            for x, rows in ((p.a, p.m), (p.b, p.n))
        )
        return struct.pack(
            f"<{5 * len(views) + 11}q18i21I4x",
            *(stride for view in views for stride in (view.row, view.col, *view.batch)),
            partial_size(self._problem),
            *self.offsets[:-1],
            *self._ready,
            *(p.m, p.n, p.k, *p.batch, *_dense(p.distinct(p.a), 1), *_dense(p.distinct(p.b), 1)),
            *(
                min(schedule.units, MAX_WORK),
                min(schedule.slice_length, p.k),
                down // band,
                *hot,
                schedule.splits_sectors,
            ),
            *(field for value in divisors for field in _divisor(value)),
        )


def entry_point(name: str, function: str, threads: int, resident: int = 1) -> str:
    """A kernel that passes the argument struct to `function`; `resident` blocks fit an SM."""
    return (
        f'extern "C" __global__ void __launch_bounds__({threads}, {resident})\n'
        f"{name}(const __grid_constant__ gemm::Arguments args) {{ {function}(args); }}\n"
    )


def _dense(shape: tuple[int, ...], unit: int) -> tuple[int, ...]:
    return tuple(unit * prod(shape[:axis]) if size > 1 else 0 for axis, size in enumerate(shape))


def _divisor(value: int) -> tuple[int, int, int]:
    shift = 31 + max(value - 1, 0).bit_length()
    return value, ceil_div(1 << shift, max(value, 1)), shift
