"""What a kernel family makes of a problem: source, launches and workspace. Mirrors kernels/arguments.cuh."""

import struct
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from gemm.problem import Problem, Strides, ceil_div, power_of_two_from, round_up

WORKSPACE_ALIGNMENT = 256
MAX_WORK = 2**31 - 2**16
BAND_ROWS = 2048  # rows of the result that are finished before the next are begun
FINISH_THREADS = 256

PER_CALL = "<5Q2f"  # a, b, c, out, workspace, alpha, beta
_FIXED = struct.Struct("<31q15i21I")
_REGIONS = ("partials", "planes", "maxima", "scales", "evidence")


class Launch(NamedTuple):
    kernel: str
    blocks: int
    threads: tuple[int, int]
    shared_bytes: int
    swapped: bool  # the kernel gets b as its a, and a as its b
    fixed: bytes  # the arguments after PER_CALL


@dataclass(frozen=True)
class Program:
    source: str
    launches: tuple[Launch, ...]
    without_product: tuple[Launch, ...]  # what runs instead where alpha or k is 0
    workspace_size: int


class Schedule(NamedTuple):
    """A problem cut into units of work: `group` matrices' m x n tiles, over `slice_length` of k."""

    problem: Problem
    m: int
    n: int
    slice_length: int
    group: int = 1

    @property
    def slices(self) -> int:
        return ceil_div(self.problem.k, self.slice_length)

    @property
    def tiles(self) -> int:
        p = self.problem
        return ceil_div(p.m, self.m) * ceil_div(p.n, self.n) * ceil_div(p.batch[0], self.group) * prod(p.batch[1:])

    @property
    def count(self) -> int:
        return self.tiles * self.slices


def slice_length(k: int, split_k: int, depth: int) -> int:
    """The shortest multiple of `depth` that covers k in `split_k` slices."""
    return round_up(max(ceil_div(k, split_k), 1), depth)


def row_major(problem: Problem) -> tuple[Problem, bool]:
    """The problem or its transpose, whichever writes along rows, and whether it was swapped."""
    return (problem, False) if problem.out.along_rows else (problem.transposed(), True)


def partial_size(problem: Problem) -> int:
    """Elements in one slice's partial sums."""
    problem, _ = row_major(problem)
    return problem.count * problem.m * round_up(problem.n, 4)


def finish_lanes(problem: Problem, slices: int) -> int:
    """How many threads share the partial sums of four elements: more where the result alone is too few."""
    return min(power_of_two_from(ceil_div(slices, 4)), power_of_two_from(2**18 // max(partial_size(problem), 1)), 128)


class Builder:
    """Lays out the workspace of a problem, and adds to a family's launches the one that ends split-K."""

    def __init__(self, problem: Problem, slices: int, **regions: int) -> None:
        self._problem, self._slices = problem, slices
        regions["partials"] = 4 * slices * partial_size(problem) if slices > 1 else 0
        self._offsets = [0]
        for name in _REGIONS:
            self._offsets.append(self._offsets[-1] + round_up(regions.get(name, 0), WORKSPACE_ALIGNMENT))

    def launch(
        self, kernel: str, schedule: Schedule, swapped: bool, threads: int, shared_bytes: int = 0, blocks: int = 0
    ) -> Launch:
        """`schedule` is over the transposed problem if `swapped`. By default there is a block for each unit of work."""
        if max(schedule.count, blocks) > MAX_WORK:
            raise ValueError(f"{self._problem} is too large for this tile: it makes over {MAX_WORK:,} blocks")
        fixed = self._arguments(schedule, swapped, schedule.slices)
        return Launch(kernel, blocks or schedule.count, (threads, 1), shared_bytes, swapped, fixed)

    def program(self, source: str, launches: list[Launch]) -> Program:
        finish = '#include "finish.cuh"\n' + entry_point("finish", "gemm::finish", FINISH_THREADS)
        if not self._problem.outputs:
            return Program(finish, (), (), 0)
        without_product = (self._finish(0),)
        if not self._problem.k:
            return Program(finish, (), without_product, 0)
        if self._slices > 1:
            launches = [*launches, self._finish(self._slices)]
        return Program(source + finish, tuple(launches), without_product, self._offsets[-1])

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
        views = (p.a, p.b, p.c, p.out, partials if swapped == finish_swapped else partials.transposed())
        down, across = max(ceil_div(p.m, schedule.m), 1), max(ceil_div(p.n, schedule.n), 1)
        band = min(down, max(BAND_ROWS // schedule.m, 1), 16)
        groups = ceil_div(p.batch[0], schedule.group)
        divisors = (down * across, band * across, band, down % band or band, slices, groups, p.batch[1])
        return _FIXED.pack(
            *(stride for view in views for stride in (view.row, view.col, *view.batch)),
            partial_size(self._problem),
            *self._offsets[:-1],
            *(p.m, p.n, p.k, *p.batch, *_dense(p.distinct(p.a), 1), *_dense(p.distinct(p.b), 1)),
            *(min(schedule.count, MAX_WORK), min(schedule.slice_length, p.k), down // band),
            *(field for value in divisors for field in _divisor(value)),
        )


def entry_point(name: str, function: str, threads: int, resident: int = 1, cluster: int = 1) -> str:
    """A kernel that passes the argument struct to `function`; `resident` blocks fit an SM."""
    clustered = f"__cluster_dims__({cluster}, 1, 1) " if cluster > 1 else ""
    return (
        f'extern "C" __global__ void {clustered}__launch_bounds__({threads}, {resident})\n'
        f"{name}(const __grid_constant__ gemm::Arguments args) {{ {function}(args); }}\n"
    )


def _dense(shape: tuple[int, ...], unit: int) -> tuple[int, ...]:
    return tuple(unit * prod(shape[:axis]) if size > 1 else 0 for axis, size in enumerate(shape))


def _divisor(value: int) -> tuple[int, int, int]:
    shift = 31 + max(value - 1, 0).bit_length()
    return value, ceil_div(1 << shift, max(value, 1)), shift
