"""Narrows many small tiles to a few, by a far quicker and rougher count of cycles than the cost model's."""

from collections.abc import Sequence

from gemm.kernels.family import LEAST_SPLIT_DEPTH
from gemm.kernels.gpu import Gpu
from gemm.kernels.small.tile import SmallTile
from gemm.problem.problem import Problem

COUNT, SLACK = 4, 1.4  # the most that are kept, and how far behind the first
LINE = 32  # floats that a warp can ask for at once
LAUNCH, BLOCK, WAIT = 1500, 200, 300  # cycles; the last is for each step's operands


def likeliest(tiles: Sequence[SmallTile], problem: Problem, gpu: Gpu) -> list[SmallTile]:
    """For a problem with a row-major result."""
    p, sms, timed = problem, gpu.sms, []
    m, n, k, inner = p.m, p.n, p.k, p.batch[0]
    outer, a_along_k, b_along_k = p.count // max(inner, 1), p.a.along_rows, p.b.along_rows
    for number, tile in enumerate(tiles):
        group, rows, cols, depth, cycles = tile.group, tile.m, tile.n, tile.k, tile.step_cycles
        blocks, steps = outer * -(-inner // group) * -(-m // rows) * -(-n // cols), -(-k // depth)
        if 0 < blocks < sms and k >= LEAST_SPLIT_DEPTH:
            split = min(sms // blocks, steps)
            blocks, steps = blocks * split, -(-steps // split)
        if (depth < LINE and depth < k) if a_along_k else (rows < LINE and rows < m):  # each line is a request
            cycles += group * (rows if a_along_k else depth) / 2
        if (depth < LINE and depth < k) if b_along_k else (cols < LINE and cols < n):
            cycles += group * (cols if b_along_k else depth) / 2
        block = BLOCK + group * rows * cols / 16 + steps * cycles
        timed.append((LAUNCH + -(-blocks // sms) * block + WAIT * steps, number))
    timed.sort()
    return [tiles[number] for time, number in timed[:COUNT] if time <= SLACK * timed[0][0]]
