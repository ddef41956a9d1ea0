"""The program of an elementwise function on its own."""

from collections.abc import Callable
from functools import cache
from itertools import product

from gemm.kernels.common.builder import Builder, program_of
from gemm.kernels.common.schedule import Schedule, row_major
from gemm.kernels.common.source import Kernel, source_of
from gemm.kernels.program import Program
from gemm.problem.function import Function
from gemm.problem.problem import Problem, ceil_div

MAX_THREADS = 256
WAVES = 16  # of resident blocks; further work goes to the grid-stride loop

# Runs for each thread, their length, and threads side by side, by the kind of row. A short one cannot fill a warp.
SHORT, RAGGED, WHOLE = (1, 4, 1), (8, 1, 32), (2, 4, 32)


def sources(function: Function) -> list[str]:
    """For every shape and layout."""
    repeats = list(product(product((False, True), repeat=2), repeat=len(function.extra_bytes)))
    return [source_of(function, each, _kernel(*shape).text) for shape in (SHORT, RAGGED, WHOLE) for each in repeats]


def program(problem: Problem, occupancy: Callable[[str, str], tuple[int, int]]) -> Program:
    """`occupancy(source, kernel)` gives the fewest blocks that fill the GPU, and the threads in each."""
    if not problem.outputs:
        return program_of(problem, ())
    runs, length, lanes = _shape(problem)
    kernel = _kernel(runs, length, lanes)
    resident_blocks, threads = occupancy(kernel.source(problem), kernel.name)
    oriented, swapped = row_major(problem)
    schedule = Schedule(oriented, 1, runs * length * lanes, 1, band=1)
    blocks = min(ceil_div(schedule.units * lanes, threads), WAVES * resident_blocks)
    launches = (Builder(problem, 1).launch(kernel, schedule, swapped, threads, 0, blocks),)
    return program_of(problem, launches, 0, lambda: launches)


@cache
def _kernel(runs: int, length: int, lanes: int) -> Kernel:
    function = f"gemm::map<{runs}, {length}, {lanes}>"
    return Kernel.of("gemm_map_elements", '#include "common/map.cuh"\n', function, MAX_THREADS, resident=4)


def _shape(problem: Problem) -> tuple[int, int, int]:
    p, _ = row_major(problem)
    if p.n < 1024:
        return SHORT
    return RAGGED if p.out.is_ragged(p.m, p.n) else WHOLE
