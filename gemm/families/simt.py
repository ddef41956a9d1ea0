"""CUTLASS's SIMT GEMMs, instantiated from the tile table by CUTLASS Python."""

import re
from functools import cache

from gemm.cost import Cost, fetching, finishing, floor_of, is_ragged, operand_floats, scalar_stores, transfer
from gemm.families.base import Config, filling_splits
from gemm.hardware import Gpu
from gemm.launch import Builder, Program, Schedule, entry_point, row_major, slice_length
from gemm.problem import Problem, ceil_div
from gemm.tile import Tile, built_in, tiles

ANY_STRIDES = False
REGISTERS_PER_SM = 65536


def parse(name: str) -> Tile | None:
    if not (match := re.fullmatch(r"(\d+)x(\d+)x(\d+)_(\d+)x(\d+)x(\d+)(?:_(\d+))?", name)):
        return None
    tile = Tile.of(*(int(size) for size in match.groups("2")))
    if tile not in tiles():
        nearest = ", ".join(map(str, sorted(tiles(), key=tile.distance)[:3]))
        raise ValueError(
            f"no tile has threadblock {tile.threadblock}, warp {tile.warp} and {tile.stages} stages; "
            f"the nearest are {nearest}"
        )
    return tile


def precisions(tile: Tile, gpu: Gpu) -> tuple[str, ...]:
    return ("ieee",)


def tiles_for(problem: Problem, gpu: Gpu) -> list[Tile]:
    p, _ = row_major(problem)
    return [t for t in built_in() if t.threadblock[0] < 2 * max(p.m, 8) and t.threadblock[1] < 2 * max(p.n, 32)]


def splits(problem: Problem, tile: Tile, precision: str, gpu: Gpu) -> list[int]:
    slots = gpu.sms * _resident(tile)
    count = _schedule(problem, Config(tile, 1, precision)).tiles
    return filling_splits(count, (slots // 2, slots, 2 * slots), problem.k, 32)


def fault(problem: Problem, config: Config, gpu: Gpu) -> str | None:
    if _shared_bytes(config.tile) > gpu.shared_bytes:
        return (
            f"it needs {_shared_bytes(config.tile):,} bytes of shared memory, and {gpu.name} has {gpu.shared_bytes:,}"
        )
    return None


def floor(problem: Problem, config: Config, gpu: Gpu) -> float:
    return floor_of(_schedule(problem, config), 128, gpu)


def cost(problem: Problem, config: Config, gpu: Gpu) -> Cost:
    tile, schedule = config.tile, _schedule(problem, config)
    m, n, _ = tile.threadblock
    p, depth, cycle = schedule.problem, schedule.slice_length, 1 / gpu.megahertz
    per_sm = ceil_div(schedule.units, gpu.sms)
    rounds = ceil_div(per_sm, _resident(tile))
    along_k = m * p.a.along_rows + n * p.b.along_rows
    return {
        "serial": {"simt launch": 2.5, **finishing(schedule, gpu)},
        "arithmetic": {
            f"simt {tile} rate": per_sm * depth * m * n / 96 * cycle,
            "simt transposing": per_sm * depth * along_k / 32 * cycle,
            "simt ragged stores": per_sm * m * n / 16 * cycle * scalar_stores(schedule),
            "simt tile": per_sm * m * n / 16 * cycle,
        },
        "latency": {
            f"simt {tile} latency": rounds * depth * (60 + tile.warp[0] * tile.warp[1] / 32) * cycle,
            "simt tile latency": rounds * 2000 * cycle,
        },
        "L2": {"simt fetches": fetching(schedule, gpu)},
        "memory": {
            "simt reads": transfer(sum(operand_floats(p)), gpu),
            "simt writes": transfer(p.outputs * schedule.slices, gpu),
            "simt ragged writes": transfer(p.outputs * schedule.slices, gpu) * 3 * scalar_stores(schedule),
            "simt short runs": transfer(
                sum(x * view.along_rows for x, view in zip(operand_floats(p), (p.a, p.b), strict=True)), gpu
            )
            / 4
            * (p.k > 8),
            "simt split sectors": transfer(p.outputs * schedule.splits_sectors, gpu) / 2,
            "simt ragged reads": transfer(sum(operand_floats(p)), gpu) * is_ragged(p.a, p.m, p.k) / 4,
        },
    }


def program(problem: Problem, config: Config, gpu: Gpu) -> Program:
    tile, schedule = config.tile, _schedule(problem, config)
    builder = Builder(problem, schedule.slices)
    multiply = builder.launch("multiply", schedule, row_major(problem)[1], tile.threads, _shared_bytes(tile))
    return builder.program(_source(tile, schedule.problem.layout), [multiply])


def _schedule(problem: Problem, config: Config) -> Schedule:
    m, n, k = config.tile.threadblock
    return Schedule(row_major(problem)[0], m, n, slice_length(problem.k, config.split_k, k))


def _shared_bytes(tile: Tile) -> int:
    m, n, k = tile.threadblock
    return 4 * tile.stages * k * (m + n + 8)  # CUTLASS pads each operand by at most 4


def _resident(tile: Tile) -> int:
    """Blocks an SM holds. A thread with an 8 x 8 share of the sums fits 128 registers if it loads little."""
    m, n, k = tile.threadblock
    light = tile.warp[0] * tile.warp[1] <= 2048 and (m + n) * k <= 16 * tile.threads
    return max(REGISTERS_PER_SM // (tile.threads * (128 if light else 256)), 1)


@cache
def _source(tile: Tile, layout: str) -> str:
    import cutlass_library as cl
    from cutlass_library.gemm_operation import EmitGemmUniversalInstance, GemmOperation

    f32 = cl.DataType.f32
    math = cl.MathInstruction([1, 1, 1], f32, f32, f32, cl.OpcodeClass.Simt, cl.MathOperation.multiply_add)
    arch = 50 if tile.stages == 2 else 80  # CUTLASS's tag for the pipeline, not the target
    description = cl.TileDescription(list(tile.threadblock), tile.stages, [*tile.warps, 1], math, arch, 1024)
    # The emitter writes the transposed problem, with operands swapped and layouts flipped, so ask for the transpose.
    flipped = {"N": cl.LayoutType.ColumnMajor, "T": cl.LayoutType.RowMajor}
    a, b, out = (cl.TensorDescription(f32, flipped[letter], 1) for letter in (layout[1], layout[0], "N"))
    operation = GemmOperation(cl.GemmKind.Universal, arch, description, a, b, out, f32)
    return (
        '#include "simt.cuh"\n'
        f"{EmitGemmUniversalInstance().emit(operation)}"
        f"using Kernel = gemm::Simt<{operation.procedural_name()}, {_shared_bytes(tile)}>;\n"
        + entry_point("multiply", "Kernel::multiply", tile.threads, min(_resident(tile), 16))
    )
