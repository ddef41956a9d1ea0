"""Hopper's tensor cores on values split into 16-bit pieces: bf16x6, f16x3, and f16x3 behind its guard."""

from collections.abc import Sequence
from dataclasses import replace

from gemm.kernels.common import counts
from gemm.kernels.common.builder import Builder, program_of
from gemm.kernels.common.counts import transfer
from gemm.kernels.common.schedule import Schedule, slice_length
from gemm.kernels.family import Config, Cost, Family, filling_splits
from gemm.kernels.gpu import Gpu
from gemm.kernels.hopper.tensor import TILES, TensorTile, kernel
from gemm.kernels.program import Launch, Program
from gemm.kernels.split import preparation
from gemm.kernels.split.preparation import Preparation, Regions
from gemm.kernels.split.split import FORMATS, RAW_DEPTH, SHORT_DEPTH, chain_length, is_scaled
from gemm.problem.dtypes import FLOAT_BYTES
from gemm.problem.problem import Problem, ceil_div, round_up

MAX_CARRIES = 256  # additions at the second level of a sum, past which split-K gives it a third
PRODUCTS_PER_CYCLE = 2048  # of pieces, in one SM
_PACKING_TILE = TensorTile(128, 2 * preparation.PACKED_PANEL, presplit=True)  # which gemm.pack prepares for


class Hopper(Family[TensorTile]):
    name = "tensor"
    tile_type = TensorTile
    hardware = "a Hopper GPU (sm_90)"
    compile_seconds = 1.7

    def tiles(self) -> Sequence[TensorTile]:
        return TILES

    def arithmetics(self, tile: TensorTile) -> tuple[str, ...]:
        return tuple(FORMATS) if tile.presplit else ("bf16x6",)

    def runs_on(self, gpu: Gpu) -> bool:
        return gpu.capability == 90

    def tiles_for(self, problem: Problem, gpu: Gpu, among: Sequence[TensorTile] | None = None) -> list[TensorTile]:
        def suits(tile: TensorTile) -> bool:
            rows, cols = (problem.n, problem.m) if tile.swapped else (problem.m, problem.n)
            if rows < min(cols, 128) or (rows <= tile.rows // 2 and tile.rows > 64 and not tile.presplit):
                return False
            if tile.swapped and not tile.presplit and cols >= 256 and rows <= 4 * cols:  # its mirror image is as good
                return False
            narrowest = min(cols, 16 if problem.outputs < 2**19 else 32 if cols < 256 else 64)
            return narrowest <= tile.width < 2 * max(cols, 64 if tile.presplit else 8 * tile.resident + 1)

        return [tile for tile in among or TILES if suits(tile)]

    def mirrored(self, tile: TensorTile) -> TensorTile:
        return replace(tile, swapped=not tile.swapped)

    def splits(self, problem: Problem, tile: TensorTile, arithmetic: str, gpu: Gpu) -> list[int]:
        """Besides those that fill the GPU, those that do so with slices too short to need a second level."""
        schedule, slots = _schedule(problem, tile, 1), gpu.sms * tile.resident
        count = _parts(schedule, _preparation(schedule, tile, arithmetic) if tile.presplit else None)[0].tiles
        chains, found = max(ceil_div(problem.k, chain_length(problem, arithmetic)), 1), set()
        for least in {chains, ceil_div(chains, MAX_CARRIES)}:
            rounds = ceil_div(count * least, slots)
            wanted = (slots // 2, *(slots * (rounds + more) for more in range(3 if rounds < 4 else 0)))
            found.update(filling_splits(count, wanted, problem.k, preparation.DEPTH, least))
        return sorted(found)

    def fault(self, problem: Problem, config: Config[TensorTile], gpu: Gpu) -> str | None:
        tile, split_k, arithmetic = config
        return _preparation(_schedule(problem, tile, split_k), tile, arithmetic).fault() if tile.presplit else None

    def floor(self, problem: Problem, config: Config[TensorTile], gpu: Gpu) -> float:
        tile, split_k, arithmetic = config
        before = 7 if is_scaled(arithmetic) else 2 * (tile.presplit and not any(problem.packed))
        rate = PRODUCTS_PER_CYCLE / FORMATS[arithmetic][0].products * tile.panels  # all panels but one may be empty
        return before + 1 + counts.floor_of(_schedule(problem, tile, split_k), rate, gpu)

    def cost(self, problem: Problem, config: Config[TensorTile], gpu: Gpu) -> Cost:
        tile, split_k, arithmetic = config
        schedule = _schedule(problem, tile, split_k)
        if not tile.presplit:
            return _cost(schedule, tile, arithmetic, gpu, 1, schedule.units)
        before = _preparation(schedule, tile, arithmetic)
        parts = _parts(schedule, before)
        terms = _cost(schedule, tile, arithmetic, gpu, len(parts), parts[0].units)
        terms["serial"] |= before.cost(gpu)
        return terms

    def program(self, problem: Problem, config: Config[TensorTile], gpu: Gpu) -> Program:
        tile, split_k, arithmetic = config
        whole, chain = _schedule(problem, tile, split_k), chain_length(problem, arithmetic)
        before = _preparation(whole, tile, arithmetic) if tile.presplit else None
        regions = before.regions if before else Regions()
        if min(whole.slice_length, problem.k) > chain:
            blocks = min(whole.units, gpu.sms * tile.resident)
            regions = regions._replace(carries=blocks * tile.rows * tile.width * FLOAT_BYTES)
        builder, launches = Builder(problem, whole.slices, regions, before.packed_regions if before else ()), []
        for part in _parts(whole, before):
            product = _product(builder, part, config, chain, before.gram_parts if before else 0, gpu)
            launches += before.launches(builder, product, part.columns, gpu) if before else []
            launches.append(product)
        return builder.program(launches)

    def packing(self, problem: Problem, gpu: Gpu) -> Program | None:
        if not self.runs_on(gpu) or min(problem.n, problem.k) < preparation.LEAST_PACKED_SIDE:
            return None
        p, work = preparation.alone(problem), Preparation.of_packing(problem)
        builder, schedule = Builder(p, 1, work.regions), _schedule(p, _PACKING_TILE, 1)
        product = _product(builder, schedule, Config(_PACKING_TILE, 1, "guarded"), p.k, 0, gpu)
        return program_of(p, work.launches(builder, product, schedule.columns, gpu), builder.workspace_size)


def _product(
    builder: Builder, part: Schedule, config: Config[TensorTile], chain: int, gram_parts: int, gpu: Gpu
) -> Launch:
    (tile, _, arithmetic), p = config, part.problem
    blocks = min(part.units, gpu.sms * tile.resident)
    return builder.launch(
        kernel(tile, arithmetic, p.a.along_rows, p.out.along_rows),
        part,
        tile.swapped,
        tile.threads,
        tile.shared_bytes(arithmetic),
        blocks,
        chain_length=chain,
        gram_parts=gram_parts,
        triangle=_triangle(part, blocks) if gram_parts and p.count == part.slices == 1 else (0, 0, 0),
    )


def _cost(schedule: Schedule, tile: TensorTile, arithmetic: str, gpu: Gpu, parts: int, units: int) -> Cost:
    """Of the products alone, in `parts` launches of that many units."""
    p, pieces = schedule.problem, FORMATS[arithmetic][0]
    steps = ceil_div(min(schedule.slice_length, p.k), RAW_DEPTH)
    a_bytes, b_bytes = counts.operand_bytes(p)
    ragged_a, ragged_b = p.a.is_ragged(p.m, p.k), p.b.is_ragged(p.n, p.k) and not tile.presplit
    ragged_out, across, written = (
        counts.scalar_stores(schedule),
        ceil_div(p.n, tile.width),
        counts.written_bytes(schedule),
    )

    serial = {f"tensor {tile.rows} launch": 3.0 * parts, **counts.finishing(schedule, gpu)}
    serial["tensor last stores"] = transfer(min(written, gpu.sms * 128 * tile.width * FLOAT_BYTES), gpu) / 4

    # Empty panels and patches are skipped. That helps where the last column of tiles is a large share of all.
    width = tile.width if schedule.units <= gpu.sms and across > 1 else round_up(p.n, tile.panel) / max(across, 1)
    mma, stores = 2 * pieces.products * width, 12 * min(width, round_up(p.n, 32) / max(across, 1))
    cycles = {  # of one unit of work
        f"x {tile.width}{' presplit' * tile.presplit} {pieces.name} step": steps * (mma + 400),
        "a across": steps * 20 * (not p.a.along_rows),
        "b across": steps * width / 4 * (not p.b.along_rows and not tile.presplit),
        f"ragged a{' presplit' * tile.presplit}": steps * 100 * ragged_a,
        "ragged b": steps * width * ragged_b,
        "tile": 800,
        "stores": stores,
        "ragged stores": stores * ragged_out,
        "transposed stores": stores * (not p.out.along_rows),
    }
    per_sm, rounds = parts * ceil_div(units, gpu.sms), parts * ceil_div(units, gpu.sms * tile.resident)
    limits = {
        "arithmetic": {
            f"tensor {tile.rows} {name}": per_sm / tile.resident * count / gpu.megahertz
            for name, count in cycles.items()
        }
    }
    limits["arithmetic"][f"tensor {pieces.name} power"] = (
        schedule.units / gpu.sms / tile.resident * steps * mma / 8 / gpu.megahertz
    )
    if tile.resident > 1:
        limits["latency"] = {
            f"tensor {tile.rows} {name} latency": rounds * count / 2 / gpu.megahertz for name, count in cycles.items()
        }
    short_runs = (p.a.along_rows and p.k > 256) or tile.rows == 64
    writes = transfer(written, gpu)
    limits["L2"] = {"tensor fetches": counts.fetching(schedule, gpu)}
    limits["memory"] = {
        "tensor reads": transfer(a_bytes + b_bytes, gpu),
        "tensor reads in short runs": transfer(a_bytes * short_runs, gpu) / 16,
        "tensor ragged reads": transfer(a_bytes * ragged_a + b_bytes * ragged_b, gpu) / 4,
        "tensor rereads": transfer(a_bytes * (across - 1), gpu) / 8,
        "tensor writes": writes,
        f"tensor split sectors{' transposed' * (not p.out.along_rows)}": writes * schedule.splits_sectors / 2,
        "tensor split narrow patches": writes * schedule.splits_sectors * (tile.width % 64 != 0) / 4,
        "tensor transposed writes": writes * (not p.out.along_rows) / 8,
    }
    return {"serial": serial, **limits}


def _schedule(problem: Problem, tile: TensorTile, split_k: int) -> Schedule:
    length = slice_length(problem.k, split_k, preparation.DEPTH if tile.presplit else RAW_DEPTH)
    if problem.k > SHORT_DEPTH:  # a sum of one step cannot be told from a copy, and so is not nudged
        length = max(length, 2 * RAW_DEPTH)
    return Schedule(problem.transposed() if tile.swapped else problem, tile.rows, tile.width, length)


def _preparation(schedule: Schedule, tile: TensorTile, arithmetic: str) -> Preparation:
    return Preparation(schedule.problem, arithmetic, tile.panel, tile.width)


def _parts(whole: Schedule, before: Preparation | None) -> list[Schedule]:
    """One for each launch of the product."""
    if not before or len(before.parts) < 2:
        return [whole]
    return [Schedule(whole.problem, whole.m, whole.n, whole.slice_length, columns=columns) for columns in before.parts]


def _triangle(schedule: Schedule, blocks: int) -> tuple[int, int, int]:
    """The fields of that name, for the order in tasks.cuh."""
    columns, down = schedule.columns[:: schedule.n], ceil_div(schedule.problem.m, schedule.m)
    under = sum(down - col // schedule.m - 1 for col in columns)
    idle = -under % blocks  # in the last round of those
    takers = idle if schedule.n == 2 * schedule.m and len(columns) <= 2 * idle else blocks
    return under + ceil_div(len(columns), takers) * blocks, under, takers
