"""The program of an elementwise function on its own."""

from collections.abc import Callable

from gemm.kernels.common.builder import Builder, program_of
from gemm.kernels.common.schedule import Schedule, row_major
from gemm.kernels.common.source import entry_point, prelude
from gemm.kernels.program import Program
from gemm.problem.problem import Problem, ceil_div

KERNEL = "map"
MAX_THREADS = 256
WAVES = 16  # of resident blocks; further work goes to the grid-stride loop


def source(problem: Problem) -> str:
    function = "gemm::map<{}, {}, {}>".format(*_shape(problem))
    return prelude(problem) + '#include "common/map.cuh"\n' + entry_point(KERNEL, function, MAX_THREADS, resident=4)


def program(problem: Problem, occupancy: Callable[[str, str], tuple[int, int]]) -> Program:
    """`occupancy(source, kernel)` gives the fewest blocks that fill the GPU, and the threads in each."""
    if not problem.outputs:
        return program_of(problem, (), (), 0)
    resident_blocks, threads = occupancy(text := source(problem), KERNEL)
    runs, length, lanes = _shape(problem)
    oriented, swapped = row_major(problem)
    schedule = Schedule(oriented, 1, runs * length * lanes, 1, band=1)
    blocks = min(ceil_div(schedule.units * lanes, threads), WAVES * resident_blocks)
    launch = Builder(problem, 1, "").launch(KERNEL, schedule, swapped, threads, 0, blocks)._replace(source=text)
    return program_of(problem, [launch], [launch], 0)


def _shape(problem: Problem) -> tuple[int, int, int]:
    """Runs for each thread, their length, and threads side by side. A short row cannot fill a warp."""
    p, _ = row_major(problem)
    if p.n < 1024:
        return 1, 4, 1
    return (8, 1, 32) if p.out.is_ragged(p.m, p.n) else (2, 4, 32)
