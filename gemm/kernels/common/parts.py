"""Runs a problem some rows or matrices at a time, where split-K's partial sums would take too much workspace."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from gemm.kernels.common import finish
from gemm.kernels.common.builder import ending_alone, program_of
from gemm.kernels.program import Launch, Program
from gemm.problem.dtypes import FLOAT_BYTES
from gemm.problem.problem import Problem, ceil_div, round_up

MAX_PARTIALS = 512 << 20  # bytes
WHOLE_ROWS = 256  # a part has a multiple of these, so that no tile is cut


def in_parts(problem: Problem, split_k: int, make: Callable[[Problem], Program]) -> Program:
    """`make` gives the program of a part. The parts take turns at one workspace."""
    if not problem.flops or not _is_too_large(problem, split_k):
        return make(problem)
    programs: dict[Problem, Program] = {}
    launches: list[Launch] = []
    before = origin = [0] * (len(problem.extras) + 4)
    for part, start in _parts(problem, split_k, origin):
        if part not in programs:
            programs[part] = make(part)
        first, *rest = programs[part].launches
        launches += [first._replace(advance=tuple([x - y for x, y in zip(start, before, strict=True)])), *rest]
        before = start
    size = max(program.workspace_size for program in programs.values())
    return program_of(problem, launches, size, ending_alone(problem))


def _is_too_large(problem: Problem, split_k: int) -> bool:
    return split_k > 1 and FLOAT_BYTES * split_k * finish.partial_size(problem) > MAX_PARTIALS


def _parts(problem: Problem, split_k: int, start: list[int]) -> Iterator[tuple[Problem, list[int]]]:
    """Each with where its arrays start, in bytes. It halves the longest batch axis, and the rows once there is none."""
    p = problem
    if not _is_too_large(p, split_k) or p.count == p.m == 1:
        yield p, start
        return
    arrays = (p.out, p.c, *p.extras, p.a, p.b)
    if p.count > 1:
        axis = p.batch.index(size := max(p.batch))
        half, steps = ceil_div(size, 2), [x.batch[axis] * x.itemsize for x in arrays]
        halves = [replace(p, batch=(*p.batch[:axis], own, *p.batch[axis + 1 :])) for own in (half, size - half)]
    else:
        half = round_up(ceil_div(p.m, 2), WHOLE_ROWS if p.m > WHOLE_ROWS else 1)
        steps = [*(x.row * x.itemsize for x in arrays[:-1]), 0]
        halves = [replace(p, m=own) for own in (half, p.m - half)]
    yield from _parts(halves[0], split_k, start)
    yield from _parts(halves[1], split_k, [at + half * step for at, step in zip(start, steps, strict=True)])
