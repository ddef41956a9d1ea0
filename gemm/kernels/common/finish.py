"""Split-K's partial sums, which start the workspace, and the kernel that adds them."""

from gemm.kernels.common.schedule import row_major
from gemm.kernels.common.source import Kernel, constants
from gemm.problem.problem import Problem, ceil_div, power_of_two_from, round_up

THREADS = 256
RUN = 4  # sums that a thread takes at once; rows of partial sums are padded to this

KERNEL = Kernel.of(
    "gemm_finish_slices", constants(kFinishThreads=THREADS) + '#include "common/finish.cuh"\n', "gemm::finish", THREADS
)


def partial_size(problem: Problem) -> int:
    """Elements in one slice's partial sums."""
    problem, _ = row_major(problem)
    return problem.count * problem.m * round_up(problem.n, RUN)


def lanes(problem: Problem, slices: int) -> int:
    """How many threads share the partial sums of one run: more where the result alone is too few."""
    size = 1 if problem.batch_invariant else max(partial_size(problem), 1)
    return min(power_of_two_from(ceil_div(slices, 4)), power_of_two_from(2**18 // size), 128)
