"""CUDA-core kernels for products with a short side: tiny matrices in batches, vectors, and small results."""

import re
from dataclasses import dataclass
from functools import cache, cached_property

from gemm.cost import Cost, fetching, finishing, floor_of, is_ragged, operand_floats, scalar_stores, transfer
from gemm.families.base import Config, filling_splits
from gemm.hardware import Gpu
from gemm.launch import Builder, Program, Schedule, entry_point, row_major, slice_length
from gemm.problem import Problem, Strides, ceil_div, power_of_two_from

ANY_STRIDES = True
THREADS = 128
STAGES = 3
MAX_STAGE_FLOATS = 6144
SHORT = 32  # a side up to this long is covered by one tile
SMALL_PRODUCT = 2**27  # flops up to which the family is considered for any shape


@dataclass(frozen=True)
class SmallTile:
    """A block multiplies `group` matrices' m x n tiles, k deep at a time. Every size is a power of two."""

    group: int
    m: int
    n: int
    k: int

    @property
    def sums(self) -> int:
        return self.group * self.m * self.n

    @property
    def is_valid(self) -> bool:
        powers = all(size == power_of_two_from(size) for size in (self.group, self.m, self.n, self.k))
        fits = (
            self.group <= _most_matrices(self.m, self.n) and self.group * (self.m + self.n) * self.k <= MAX_STAGE_FLOATS
        )
        return powers and fits and self.k >= 4 and self.sums * self.k >= 4 * THREADS

    @cached_property
    def share(self) -> tuple[int, int]:
        """The rows and columns of one thread's sums: 4 x 4 if the block can, but fewer to leave it 16 of k."""
        rows, cols = min(self.m, 4), min(self.n, 4)
        if self.sums > THREADS * rows * cols:
            return 8, cols
        while rows * cols > 1 and self.sums * max(self.k // 16, 1) < THREADS * rows * cols:
            rows, cols = (rows // 2, cols) if rows >= cols else (rows, cols // 2)
        return rows, cols

    @property
    def lanes(self) -> int:
        """Threads that share k."""
        return THREADS * self.share[0] * self.share[1] // self.sums

    @property
    def resident(self) -> int:
        """Blocks an SM, as far as registers go."""
        return 4 if self.share[0] == 8 else 6

    def __str__(self) -> str:
        return f"small_{self.group}x{self.m}x{self.n}x{self.k}"


def _most_matrices(m: int, n: int) -> int:
    """That a block can hold, at 4 x 4 sums a thread, or 8 x 4 in a matrix of 32 x 32 or more."""
    return THREADS * (8 if min(m, n) >= 32 else min(m, 4)) * min(n, 4) // (m * n)


def parse(name: str) -> SmallTile | None:
    match = re.fullmatch(r"small_(\d+)x(\d+)x(\d+)x(\d+)", name)
    tile = SmallTile(*map(int, match.groups())) if match else None
    return tile if tile and tile.is_valid else None


def precisions(tile: SmallTile, gpu: Gpu) -> tuple[str, ...]:
    return ("ieee",)


def tiles_for(problem: Problem, gpu: Gpu) -> list[SmallTile]:
    p, _ = row_major(problem)
    if min(p.m, p.n) > SHORT and p.k > 16 and p.flops > SMALL_PRODUCT:
        return []
    return _tiles(*(min(power_of_two_from(size), 4096) for size in (p.batch[0], p.m, p.n, p.k)))


@cache
def _tiles(batch: int, m: int, n: int, k: int) -> list[SmallTile]:
    def sides(size: int, other: int) -> set[int]:
        if size <= SHORT and other <= SHORT:
            return {size}
        choices = (
            (16, 32, 64, 128) if other > SHORT else (8, 16, 32, 64, 128, 512) if other > 2 else (2, 8, 32, 128, 512)
        )
        return {min(size, side) for side in choices}

    found = []
    for rows in sorted(sides(m, n)):
        for cols in sorted(sides(n, m)):
            for floats in (MAX_STAGE_FLOATS, MAX_STAGE_FLOATS // 2):
                room = power_of_two_from(floats // (rows + cols) + 1) // 2
                depth = min(max(k, 4), room)
                group = max(min(batch, room // depth, _most_matrices(rows, cols)), 1)
                tile = SmallTile(group, rows, cols, max(depth, 4 * THREADS // (group * rows * cols)))
                if tile.is_valid and tile not in found:
                    found.append(tile)
    return found


def splits(problem: Problem, tile: SmallTile, precision: str, gpu: Gpu) -> list[int]:
    count = _schedule(problem, Config(tile, 1, precision)).tiles
    return filling_splits(count, (gpu.sms, 3 * gpu.sms, 6 * gpu.sms), problem.k, tile.k)


def fault(problem: Problem, config: Config, gpu: Gpu) -> str | None:
    needed = _shared_bytes(_schedule(problem, config), config.tile)
    if needed > gpu.shared_bytes:
        return f"it needs {needed:,} bytes of shared memory, and {gpu.name} has {gpu.shared_bytes:,}"
    return None


def floor(problem: Problem, config: Config, gpu: Gpu) -> float:
    return floor_of(_schedule(problem, config), 128, gpu)


def cost(problem: Problem, config: Config, gpu: Gpu) -> Cost:
    tile, schedule = config.tile, _schedule(problem, config)
    p, steps, cycle = schedule.problem, schedule.slice_length // tile.k, 1 / gpu.megahertz
    per_sm, shared = ceil_div(schedule.units, gpu.sms), _shared_bytes(schedule, tile) + 1024
    together = max(min(gpu.shared_bytes // shared, tile.resident), 1)
    rounds, (rows, cols) = ceil_div(per_sm, together), tile.share
    copies = {False: 0.0, True: 0.0}  # floats a step, by whether they come one by one
    scattered = {False: 0.0, True: 0.0}  # floats that are read in short runs, by whether those are whole cache lines
    short_lines = 0  # a step: each is a request of its own, though a warp could ask for 32 floats at once
    for strides, size, whole, floats in zip((p.a, p.b), (tile.m, tile.n), (p.m, p.n), operand_floats(p), strict=True):
        along_k = _along_k(strides, size)
        copies[is_ragged(strides, whole, p.k) or along_k != strides.along_rows] += tile.group * size * tile.k
        run, line = (tile.k, p.k) if strides.along_rows else (size, whole)
        short_lines += tile.group * size * tile.k // run if run < min(32, line) else 0
        on_lines = (run | (strides.row if strides.along_rows else strides.col)) % 32 == 0
        scattered[on_lines] += floats * 8 / run if run < line else 0
    products = steps * tile.sums * tile.k / THREADS
    instructions = {  # of one thread
        f"multiply-adds {rows * cols}": products,
        "shared reads": products * (rows + cols) / (rows * cols),
        "vector copies": steps * copies[False] / THREADS * 2,
        "scalar copies": steps * copies[True] / THREADS * 6,
        "steps": steps * 40,
        "lane sums": rows * cols * 4 * (tile.lanes > 1),
        "stores": tile.sums / THREADS * 4,
        "ragged stores": tile.sums / THREADS * 6 * scalar_stores(schedule),
        "scattered sums": tile.sums / THREADS * 2 * _along_k(p.b, tile.n),
        "block": 200,
        "short lines": steps * short_lines,
    }
    reads, scalar_share = transfer(sum(operand_floats(p)), gpu), copies[True] / sum(copies.values())
    first_round = min(together * gpu.sms / max(schedule.units, 1), 1) / steps  # its phases have nothing to hide behind
    return {
        "serial": {
            "small launch": 1.5,
            "small first reads": reads * first_round / 2,
            "small last round": min(per_sm, together) * sum(instructions.values()) / steps * cycle / 4,
            **finishing(schedule, gpu),
        },
        "arithmetic": {f"small {name}": per_sm * count * cycle for name, count in instructions.items()},
        "latency": {
            "small first read": rounds * 1500 * cycle,
            "small later reads": rounds * (steps - 1) * 500 * cycle,
            **{f"small {name} latency": rounds * 2 * count * cycle for name, count in instructions.items()},
        },
        "L2": {
            "small fetches": fetching(schedule, gpu),
            "small fetches in short runs": 4 * transfer(scattered[False], gpu),
            "small scalar fetches": fetching(schedule, gpu) * scalar_share * (together * shared > 150_000),
        },
        "memory": {
            "small reads": reads,
            "small scalar reads": reads * scalar_share / 8,
            "small short runs": transfer(scattered[False], gpu),
            "small short runs of whole lines": transfer(scattered[True], gpu) / 4,
            "small writes": transfer(p.outputs * schedule.slices, gpu),
            "small split sectors": transfer(p.outputs * schedule.splits_sectors * 32 / min(tile.n, p.n or 1), gpu),
            "small short writes": transfer(p.outputs * 8 / tile.n if tile.n < p.n else 0, gpu),
        },
    }


def program(problem: Problem, config: Config, gpu: Gpu) -> Program:
    tile, schedule = config.tile, _schedule(problem, config)
    p = schedule.problem
    orders = (str(_along_k(*operand)).lower() for operand in ((p.a, tile.m), (p.b, tile.n)))
    parameters = (tile.group, tile.m, tile.n, tile.k, *tile.share, *orders, THREADS, STAGES, _stage_bytes(p, tile))
    source = f'#include "small.cuh"\nusing Kernel = gemm::Small<{", ".join(map(str, parameters))}>;\n'
    source += entry_point("multiply", "Kernel::multiply", THREADS, tile.resident)
    builder = Builder(problem, schedule.slices)
    multiply = builder.launch("multiply", schedule, row_major(problem)[1], THREADS, _shared_bytes(schedule, tile))
    return builder.program(source, [multiply])


def _schedule(problem: Problem, config: Config) -> Schedule:
    tile = config.tile
    return Schedule(row_major(problem)[0], tile.m, tile.n, slice_length(problem.k, config.split_k, tile.k), tile.group)


def _along_k(strides: Strides, rows: int) -> bool:
    return strides.along_rows or rows < 4


def _stage_bytes(problem: Problem, tile: SmallTile) -> int:
    def floats(strides: Strides, rows: int) -> int:
        lines, width = (rows, tile.k) if _along_k(strides, rows) else (tile.k, rows)
        return lines * (width | 4) | 4

    return 4 * tile.group * (floats(problem.a, tile.m) + floats(problem.b, tile.n))


def _shared_bytes(schedule: Schedule, tile: SmallTile) -> int:
    stages = min(STAGES, schedule.slice_length // tile.k)
    return max(stages * _stage_bytes(schedule.problem, tile), 4 * tile.lanes * tile.sums)
