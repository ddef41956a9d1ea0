"""The program of an elementwise function on its own."""

from gemm.cost import is_ragged
from gemm.launch import Builder, Program, Schedule, entry_point, prelude, row_major
from gemm.problem import Problem, ceil_div

KERNEL = "map"
MAX_THREADS = 256
WAVES = 16  # of resident blocks; further work goes to the grid-stride loop


def source(problem: Problem) -> str:
    function = "gemm::map<{}, {}, {}>".format(*_shape(problem))
    return prelude(problem) + '#include "map.cuh"\n' + entry_point(KERNEL, function, MAX_THREADS, resident=4)


def program(problem: Problem, resident_blocks: int, threads: int) -> Program:
    """`resident_blocks` of `threads` fill the GPU."""
    runs, length, lanes = _shape(problem)
    oriented, swapped = row_major(problem)
    schedule = Schedule(oriented, 1, runs * length * lanes, 1, band=1)
    blocks = min(ceil_div(schedule.units * lanes, threads), WAVES * resident_blocks)
    launches = (Builder(problem, 1).launch(KERNEL, schedule, swapped, threads, 0, blocks),) if problem.outputs else ()
    return Program(source(problem), problem.function, launches, launches, 0)


def _shape(problem: Problem) -> tuple[int, int, int]:
    """Runs for each thread, their length, and threads side by side. A short row cannot fill a warp."""
    p, _ = row_major(problem)
    if p.n < 1024:
        return 1, 4, 1
    return (8, 1, 32) if is_ragged(p.out, p.m, p.n) else (2, 4, 32)
