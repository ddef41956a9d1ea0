"""The traffic of a product of pieces, which is the same whichever instructions multiply them."""

from gemm.kernels.common import counts
from gemm.kernels.common.counts import transfer
from gemm.kernels.common.schedule import Schedule
from gemm.kernels.family import Cost
from gemm.kernels.gpu import Gpu
from gemm.kernels.split.tile import SplitTile
from gemm.problem.problem import ceil_div


def memory_cost(name: str, schedule: Schedule, tile: SplitTile, short_runs: bool, gpu: Gpu) -> Cost:
    """Each term starts with the family's name."""
    p, writes = schedule.problem, transfer(counts.written_bytes(schedule), gpu)
    a_bytes, b_bytes = counts.operand_bytes(p)
    ragged_a, ragged_b = p.a.is_ragged(p.m, p.k), p.b.is_ragged(p.n, p.k) and not tile.presplit
    return {
        "L2": {f"{name} fetches": counts.fetching(schedule, gpu)},
        "memory": {
            f"{name} reads": transfer(a_bytes + b_bytes, gpu),
            f"{name} reads in short runs": transfer(a_bytes * short_runs, gpu) / 16,
            f"{name} ragged reads": transfer(a_bytes * ragged_a + b_bytes * ragged_b, gpu) / 4,
            f"{name} rereads": transfer(a_bytes * (ceil_div(p.n, tile.width) - 1), gpu) / 8,
            f"{name} writes": writes,
            f"{name} split sectors{' transposed' * (not p.out.along_rows)}": writes * schedule.splits_sectors / 2,
            f"{name} split narrow patches": writes * schedule.splits_sectors * (tile.width % 64 != 0) / 4,
            f"{name} transposed writes": writes * (not p.out.along_rows) / 8,
        },
    }
