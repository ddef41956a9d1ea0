"""Amounts that every family's cost is made of."""

from math import prod

from gemm.kernels.common import finish
from gemm.kernels.common.schedule import Schedule, row_major
from gemm.kernels.gpu import Gpu
from gemm.problem.dtypes import FLOAT_BYTES
from gemm.problem.problem import Problem, ceil_div

L2_BYTES_PER_CYCLE = 32  # that one SM fetches
PARTIALS_IN_L2 = 16 << 20  # bytes


def transfer(size: float, gpu: Gpu) -> float:
    """Microseconds to move that many bytes at the memory's rated speed."""
    return size * 1e-3 / gpu.gigabytes_per_second


def operand_bytes(problem: Problem) -> tuple[int, int]:
    """Of the distinct elements of a and of b."""
    p = problem
    return prod(p.distinct(p.a)) * p.m * p.k * p.a.itemsize, prod(p.distinct(p.b)) * p.n * p.k * p.b.itemsize


def written_bytes(schedule: Schedule) -> int:
    """Of the result, or of its slices' partial sums."""
    p = schedule.problem
    return p.outputs * schedule.slices * (FLOAT_BYTES if schedule.slices > 1 else p.out.itemsize)


def scalar_stores(schedule: Schedule) -> float:
    """The share of tiles that store element by element: all if the result is ragged, else those at an odd edge."""
    p, swapped = row_major(schedule.problem)
    if p.out.is_ragged(p.m, p.n):
        return 1.0
    return bool(p.n % 4) / max(ceil_div(p.n, schedule.m if swapped else schedule.n), 1)


def fetching(schedule: Schedule, gpu: Gpu) -> float:
    """Microseconds for the busiest SM to fetch its tiles from L2."""
    p = schedule.problem
    a, b = p.m * ceil_div(p.n, schedule.n) * p.a.itemsize, p.n * ceil_div(p.m, schedule.m) * p.b.itemsize
    size = ceil_div(schedule.units, gpu.sms) * p.count * p.k * (a + b) / max(schedule.units, 1)
    return size / L2_BYTES_PER_CYCLE / gpu.megahertz


def floor_of(schedule: Schedule, products_per_cycle: float, gpu: Gpu) -> float:
    """Microseconds for the launches and for the busiest SM's arithmetic at its peak."""
    products = schedule.group * schedule.m * schedule.n * min(schedule.slice_length, schedule.problem.k)
    launches = 1 + (schedule.slices > 1)
    return launches + ceil_div(schedule.units, gpu.sms) * products / products_per_cycle / gpu.megahertz


def finishing(schedule: Schedule, gpu: Gpu) -> dict[str, float]:
    """The serial terms of the launch that adds split-K's slices."""
    if (slices := schedule.slices) <= 1:
        return {}
    size = FLOAT_BYTES * finish.partial_size(schedule.problem)
    return {
        "finish launch": 1.5,
        "finish results": transfer(size, gpu),
        "finish partials": transfer(size * slices, gpu),
        "finish partials beyond L2": transfer(max(size * slices - PARTIALS_IN_L2, 0), gpu),
        "finish rounds": 0.1 * slices / finish.lanes(schedule.problem, slices),
    }


def fills(schedule: Schedule, resident: int, gpu: Gpu) -> bool:
    """Whether some SM must hold all the blocks that it can.

    If not, blocks that start early crowd onto the first SMs that come free, and take up to twice as long.
    """
    return ceil_div(schedule.units, gpu.sms) >= resident
