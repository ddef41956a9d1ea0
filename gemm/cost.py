"""The cost model: families count what a config does, and fitted weights turn the counts into microseconds."""

import json
from collections.abc import Mapping
from functools import cache
from math import prod

from gemm import configs
from gemm.hardware import Gpu
from gemm.launch import Schedule, finish_lanes, partial_size, row_major
from gemm.problem import Problem, Strides, ceil_div

SHARPNESS = 4  # how nearly the slowest of several limits alone decides the time

# Named amounts by limit. Those under "serial" add to the time; every other limit runs beside the rest.
Cost = dict[str, dict[str, float]]


@cache
def fitted_weights() -> dict[str, float]:
    weights: dict[str, float] = json.loads((configs.FOLDER / "costs.json").read_text(encoding="utf-8"))
    return weights


def microseconds(cost: Cost, weights: Mapping[str, float]) -> float:
    """A term with no weight counts as its amount: families state amounts as first guesses, in microseconds."""
    times = {
        limit: sum([amount * weights.get(name, 1.0) for name, amount in terms.items()]) for limit, terms in cost.items()
    }
    serial = times.pop("serial")
    return serial + float(sum([time**SHARPNESS for time in times.values()]) ** (1 / SHARPNESS))


def transfer(floats: float, gpu: Gpu) -> float:
    """Microseconds to move that many floats at the memory's rated speed."""
    return floats * 4e-3 / gpu.gigabytes_per_second


def is_ragged(strides: Strides, rows: int, cols: int) -> bool:
    """Whether a matrix with an aligned start still cannot move in 16-byte vectors."""
    line, step, width = (strides.row, strides.col, cols) if strides.along_rows else (strides.col, strides.row, rows)
    return step != 1 or bool((line | strides.batch[0]) % 4) or (width < 32 and width % 4 != 0)


def scalar_stores(schedule: Schedule) -> float:
    """The share of tiles that store element by element: all if the result is ragged, else those at an odd edge."""
    p, swapped = row_major(schedule.problem)
    return (
        1.0
        if is_ragged(p.out, p.m, p.n)
        else bool(p.n % 4) / max(ceil_div(p.n, schedule.m if swapped else schedule.n), 1)
    )


def operand_floats(problem: Problem) -> tuple[int, int]:
    """The distinct elements of a and of b."""
    p = problem
    return prod(p.distinct(p.a)) * p.m * p.k, prod(p.distinct(p.b)) * p.n * p.k


def fetching(schedule: Schedule, gpu: Gpu) -> float:
    """Microseconds for the busiest SM to fetch its tiles from L2, at 32 bytes a cycle."""
    p = schedule.problem
    floats = p.count * p.k * (p.m * ceil_div(p.n, schedule.n) + p.n * ceil_div(p.m, schedule.m))
    return ceil_div(schedule.units, gpu.sms) * floats / max(schedule.units, 1) / 8 / gpu.megahertz


def floor_of(schedule: Schedule, products_per_cycle: float, gpu: Gpu) -> float:
    """Microseconds for the launches and for the busiest SM's arithmetic at its peak."""
    products = schedule.group * schedule.m * schedule.n * min(schedule.slice_length, schedule.problem.k)
    launches = 1 + (schedule.slices > 1)
    return launches + ceil_div(schedule.units, gpu.sms) * products / products_per_cycle / gpu.megahertz


def finishing(schedule: Schedule, gpu: Gpu) -> dict[str, float]:
    """The serial terms of the launch that adds split-K's slices."""
    slices, size = schedule.slices, partial_size(schedule.problem)
    if slices <= 1:
        return {}
    return {
        "finish launch": 1.5,
        "finish results": transfer(size, gpu),
        "finish partials": transfer(size * slices, gpu),
        "finish partials beyond L2": transfer(max(size * slices - 2**22, 0), gpu),
        "finish rounds": 0.1 * slices / finish_lanes(schedule.problem, slices),
    }
