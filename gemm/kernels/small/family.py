"""CUDA-core kernels for products with a short side: tiny matrices in batches, vectors, and small results."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import product

from gemm.kernels.common import counts
from gemm.kernels.common.builder import Builder
from gemm.kernels.common.counts import transfer
from gemm.kernels.common.schedule import Schedule, row_major, slice_length
from gemm.kernels.common.source import Kernel
from gemm.kernels.family import Config, Cost, Family, filling_splits, shared_memory_fault
from gemm.kernels.gpu import Gpu
from gemm.kernels.program import PRODUCT, Program
from gemm.kernels.small.shortlist import likeliest
from gemm.kernels.small.tile import LONG, SHORT, THREADS, SmallTile, suited_to
from gemm.problem.dtypes import FLOAT_BYTES
from gemm.problem.problem import Problem, ceil_div, power_of_two_from

STAGES = 3  # where shared memory allows
SLIGHT = 16  # a side this many times shorter than the other costs little, even if it is copied value by value
DEEP = 1024  # a step this long needs more addresses on sm_80
SMALL_PRODUCT = 2**29  # flops up to which the family is considered for any shape


class Small(Family[SmallTile]):
    name = "small"
    tile_type = SmallTile
    compile_seconds = 0.25

    def tiles(self) -> list[SmallTile]:
        """Those that some problem gets. Any other valid one may be named too."""
        sizes = [2**bits for bits in range(LONG.bit_length())]
        return sorted({tile for four in product(sizes, repeat=4) for tile in suited_to(*four)})

    def parse(self, name: str) -> SmallTile | None:
        match = re.fullmatch(r"small_(\d+)x(\d+)x(\d+)x(\d+)", name)
        tile = SmallTile(*map(int, match.groups())) if match else None
        return tile if tile and tile.is_valid else None

    def tiles_for(self, problem: Problem, gpu: Gpu, among: Sequence[SmallTile] | None = None) -> Sequence[SmallTile]:
        p, _ = row_major(problem)
        if min(p.m, p.n) > SHORT and p.k > 16 and p.flops > SMALL_PRODUCT:
            return []
        if among:
            return likeliest(among, p, gpu)
        return suited_to(*(min(power_of_two_from(size), LONG) for size in (p.batch[0], p.m, p.n, p.k)))

    def tiles_to_tune(self, exhaustive: bool, gpu: Gpu) -> list[SmallTile]:
        """None: there are hundreds, and only those that suit the problem's sizes can win."""
        return []

    def splits(self, problem: Problem, tile: SmallTile, arithmetic: str, gpu: Gpu) -> list[int]:
        count = _schedule(problem, tile, 1).tiles
        return filling_splits(count, (gpu.sms, 3 * gpu.sms, 6 * gpu.sms), problem.k, tile.k)

    def fault(self, problem: Problem, config: Config[SmallTile], gpu: Gpu) -> str | None:
        return shared_memory_fault(
            _shared_bytes(_schedule(problem, config.tile, config.split_k), config.tile, gpu), gpu
        )

    def floor(self, problem: Problem, config: Config[SmallTile], gpu: Gpu) -> float:
        return counts.floor_of(_schedule(problem, config.tile, config.split_k), gpu.lanes, gpu)

    def cost(self, problem: Problem, config: Config[SmallTile], gpu: Gpu) -> Cost:
        return _cost(_schedule(problem, config.tile, config.split_k), config.tile, gpu)

    def program(self, problem: Problem, config: Config[SmallTile], gpu: Gpu) -> Program:
        tile, schedule = config.tile, _schedule(problem, config.tile, config.split_k)
        orders = _orders(schedule.problem, tile)
        builder = Builder(problem, schedule.slices)
        kernel = _kernel(tile, *orders, _stages(tile, orders, gpu), _resident(tile, orders, gpu))
        swapped = row_major(problem)[1]
        return builder.program([builder.launch(kernel, schedule, swapped, THREADS, _shared_bytes(schedule, tile, gpu))])


def _cost(schedule: Schedule, tile: SmallTile, gpu: Gpu) -> Cost:
    p, steps, cycle = schedule.problem, schedule.slice_length // tile.k, 1 / gpu.megahertz
    per_sm, shared, orders = ceil_div(schedule.units, gpu.sms), _shared_bytes(schedule, tile, gpu), _orders(p, tile)
    together = min(gpu.blocks_within(shared), _resident(tile, orders, gpu))
    rounds, (rows, cols) = ceil_div(per_sm, together), tile.share
    copies = {False: 0.0, True: 0.0}  # floats a step, by whether they come one by one
    scattered = {False: 0.0, True: 0.0}  # bytes that are read in short runs, by whether those are whole cache lines
    short_lines = 0  # a step: each is a request of its own, though a warp could ask for 32 floats at once
    operand_bytes = counts.operand_bytes(p)
    for x, size, whole, stored, along_k in zip(
        (p.a, p.b), (tile.m, tile.n), (p.m, p.n), operand_bytes, orders, strict=True
    ):
        copies[x.is_ragged(whole, p.k) or along_k != x.along_rows] += tile.group * size * tile.k
        run, line = (tile.k, p.k) if x.along_rows else (size, whole)
        short_lines += tile.group * size * tile.k // run if run < min(32, line) else 0
        on_lines = (run | (x.row if x.along_rows else x.col)) % 32 == 0
        scattered[on_lines] += stored * 8 / run if run < line else 0
    products = steps * tile.sums * tile.k / THREADS
    instructions = {  # of one thread
        f"multiply-adds {rows * cols}": products * THREADS / gpu.lanes,
        "shared reads": products * (rows + cols) / (rows * cols),
        "vector copies": steps * copies[False] / THREADS * 2,
        "scalar copies": steps * copies[True] / THREADS * 6,
        "steps": steps * 40,
        "lane sums": rows * cols * 4 * (tile.lanes > 1),
        "stores": tile.sums / THREADS * 4,
        "ragged stores": tile.sums / THREADS * 6 * counts.scalar_stores(schedule),
        "scattered sums": tile.sums / THREADS * 2 * orders[1],
        "block": 200,
        "short lines": steps * short_lines,
    }
    reads, scalar_share = transfer(sum(operand_bytes), gpu), copies[True] / sum(copies.values())
    result = transfer(p.outputs * p.out.itemsize, gpu)
    first_round = min(together * gpu.sms / max(schedule.units, 1), 1) / steps  # its phases have nothing to hide behind
    return {
        "serial": {
            "small launch": 1.5,
            "small first reads": reads * first_round / 2,
            "small last round": min(per_sm, together) * sum(instructions.values()) / steps * cycle / 4,
            **counts.finishing(schedule, gpu),
        },
        "arithmetic": {f"small {name}": per_sm * count * cycle for name, count in instructions.items()},
        "latency": {
            "small first read": rounds * 1500 * cycle,
            "small later reads": rounds * (steps - 1) * 500 * cycle,
            **{f"small {name} latency": rounds * 2 * count * cycle for name, count in instructions.items()},
        },
        "L2": {
            "small fetches": counts.fetching(schedule, gpu),
            "small fetches in short runs": 4 * transfer(scattered[False], gpu),
            "small scalar fetches": counts.fetching(schedule, gpu) * scalar_share * (together * shared > 150_000),
        },
        "memory": {
            "small reads": reads,
            "small scalar reads": reads * scalar_share / 8,
            "small short runs": transfer(scattered[False], gpu),
            "small short runs of whole lines": transfer(scattered[True], gpu) / 4,
            "small writes": transfer(counts.written_bytes(schedule), gpu),
            "small split sectors": result * schedule.splits_sectors * 32 / min(tile.n, p.n or 1),
            "small short writes": result * 8 / tile.n * (tile.n < p.n),
        },
    }


@cache
def _kernel(tile: SmallTile, a_along_k: bool, b_along_k: bool, stages: int, resident: int) -> Kernel:
    sizes = (tile.group, tile.m, tile.n, tile.k, *tile.share)
    parameters = (*sizes, a_along_k, b_along_k, THREADS, stages, _stage_bytes(tile, a_along_k, b_along_k))
    function = f"gemm::Small<{', '.join(f'{value:d}' for value in parameters)}>::multiply"
    return Kernel.of(f"{PRODUCT}_{tile}", '#include "small/small.cuh"\n', function, THREADS, resident)


def _resident(tile: SmallTile, orders: tuple[bool, bool], gpu: Gpu) -> int:
    """The most blocks an SM. They share its registers, which small.cuh counts."""
    most = 6
    if tile.share[0] == 8 or gpu.capability < 80 or (all(orders) and gpu.capability == 100):  # sm_100 takes a few more
        most = 4
    elif all(orders) and (tile.share == (4, 4) or (gpu.capability == 80 and tile.k >= DEEP)):
        most = 5
    return min(most, gpu.blocks_within(_stage_bytes(tile, *orders)))


def _schedule(problem: Problem, tile: SmallTile, split_k: int) -> Schedule:
    return Schedule(row_major(problem)[0], tile.m, tile.n, slice_length(problem.k, split_k, tile.k), tile.group)


def _orders(problem: Problem, tile: SmallTile) -> tuple[bool, bool]:
    """Whether each operand lies along k in shared memory.

    A side that is a small part of the tile always does, so that one kernel serves both of its orders in memory.
    """
    least = max(tile.m // SLIGHT, tile.n // SLIGHT, 3)
    return problem.a.along_rows or tile.m <= least, problem.b.along_rows or tile.n <= least


@cache
def _stage_bytes(tile: SmallTile, a_along_k: bool, b_along_k: bool) -> int:
    def floats(rows: int, along_k: bool) -> int:
        lines, width = (rows, tile.k) if along_k else (tile.k, rows)
        return lines * (width | 4) | 4

    return FLOAT_BYTES * tile.group * (floats(tile.m, a_along_k) + floats(tile.n, b_along_k))


def _stages(tile: SmallTile, orders: tuple[bool, bool], gpu: Gpu) -> int:
    return max(min(STAGES, gpu.shared_bytes // _stage_bytes(tile, *orders)), 1)


def _shared_bytes(schedule: Schedule, tile: SmallTile, gpu: Gpu) -> int:
    orders = _orders(schedule.problem, tile)
    stages = min(_stages(tile, orders, gpu), schedule.slice_length // tile.k)
    return max(stages * _stage_bytes(tile, *orders), FLOAT_BYTES * tile.lanes * tile.sums)
