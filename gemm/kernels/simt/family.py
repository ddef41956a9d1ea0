"""CUTLASS's SIMT GEMMs, instantiated from the tile table by CUTLASS Python."""

import re
from collections.abc import Sequence
from functools import cache

from gemm.kernels.common import counts
from gemm.kernels.common.builder import Builder
from gemm.kernels.common.counts import transfer
from gemm.kernels.common.schedule import Schedule, row_major, slice_length
from gemm.kernels.common.source import Kernel
from gemm.kernels.family import Config, Cost, Family, filling_splits, shared_memory_fault
from gemm.kernels.gpu import Gpu
from gemm.kernels.program import PRODUCT, Program
from gemm.kernels.simt import table
from gemm.kernels.simt.table import Tile
from gemm.problem.dtypes import FLOAT_BYTES
from gemm.problem.problem import Problem, ceil_div

REGISTERS_PER_SM = 65536


class Simt(Family[Tile]):
    name = "simt"
    tile_type = Tile
    any_strides = False
    outruns_cublas = False
    sums_alike = True
    compile_seconds = 3.6
    named_split_k = 1

    def tiles(self) -> Sequence[Tile]:
        return table.tiles()

    def parse(self, name: str) -> Tile | None:
        if not (match := re.fullmatch(r"(\d+)x(\d+)x(\d+)_(\d+)x(\d+)x(\d+)(?:_(\d+))?", name)):
            return None
        tile = Tile.of(*(int(size) for size in match.groups("2")))
        if tile not in self.tiles():
            nearest = ", ".join(map(str, sorted(self.tiles(), key=tile.distance)[:3]))
            raise ValueError(
                f"no tile has threadblock {tile.threadblock}, warp {tile.warp} and {tile.stages} stages; "
                f"the nearest are {nearest}"
            )
        return tile

    def tiles_for(self, problem: Problem, gpu: Gpu, among: Sequence[Tile] | None = None) -> list[Tile]:
        p, _ = row_major(problem)
        rows, cols = 2 * max(p.m, 8), 2 * max(p.n, 32)
        return [x for x in among or table.built_in() if x.threadblock[0] < rows and x.threadblock[1] < cols]

    def tiles_to_tune(self, exhaustive: bool, gpu: Gpu) -> Sequence[Tile]:
        """The user's own are always among them."""
        return self.tiles()[0 if exhaustive else len(table.built_in()) :]

    def splits(self, problem: Problem, tile: Tile, arithmetic: str, gpu: Gpu) -> list[int]:
        slots = gpu.sms * _resident(tile, gpu)
        return filling_splits(_schedule(problem, tile, 1).tiles, (slots // 2, slots, 2 * slots), problem.k, 32)

    def fault(self, problem: Problem, config: Config[Tile], gpu: Gpu) -> str | None:
        return shared_memory_fault(_shared_bytes(config.tile), gpu)

    def floor(self, problem: Problem, config: Config[Tile], gpu: Gpu) -> float:
        return counts.floor_of(_schedule(problem, config.tile, config.split_k), gpu.lanes, gpu)

    def cost(self, problem: Problem, config: Config[Tile], gpu: Gpu) -> Cost:
        tile, schedule = config.tile, _schedule(problem, config.tile, config.split_k)
        m, n, _ = tile.threadblock
        p, depth, cycle = schedule.problem, schedule.slice_length, 1 / gpu.megahertz
        per_sm, resident = ceil_div(schedule.units, gpu.sms), _resident(tile, gpu)
        rounds = ceil_div(per_sm, resident)
        along_k = m * p.a.along_rows + n * p.b.along_rows
        a_bytes, b_bytes = counts.operand_bytes(p)
        reads, writes = transfer(a_bytes + b_bytes, gpu), transfer(counts.written_bytes(schedule), gpu)
        scalar_stores, fitted = counts.scalar_stores(schedule), _nearest_built_in(tile)
        is_scalar = tile.stages > 2 or p.k % tile.threadblock[2] or p.a.is_ragged(p.m, p.k) or p.b.is_ragged(p.n, p.k)
        sums = tile.warp[0] * tile.warp[1] // 32  # of a thread
        loads = "scalar" if is_scalar or fitted.stages > 2 else "vector"
        return {
            "serial": {
                "simt launch": 2.5,
                "simt late start": not counts.fills(schedule, resident, gpu),
                "simt last stores": transfer(min(counts.written_bytes(schedule), gpu.sms * 2**17), gpu) / 2,
                **counts.finishing(schedule, gpu),
            },
            "arithmetic": {
                f"simt {fitted} {loads} rate": per_sm * depth * m * n / (0.75 * gpu.lanes) * cycle,
                f"simt {loads} transposing": per_sm * depth * along_k / 32 * cycle,
                "simt ragged stores": per_sm * m * n / 16 * cycle * scalar_stores,
                f"simt tile of {max(sums, 32)} sums": per_sm * m * n / 16 * cycle,
            },
            "latency": {
                f"simt {fitted} latency": rounds * depth * (60 + sums) * cycle,
                "simt scalar latency": rounds * depth * 10 * cycle * bool(is_scalar),
                "simt tile latency": rounds * 2000 * cycle,
            },
            "L2": {"simt fetches": counts.fetching(schedule, gpu)},
            "memory": {
                "simt reads": reads,
                "simt writes": writes,
                "simt ragged writes": writes * 3 * scalar_stores,
                "simt short runs": transfer(a_bytes * p.a.along_rows + b_bytes * p.b.along_rows, gpu) / 4 * (p.k > 8),
                "simt split sectors": writes * schedule.splits_sectors / 2,
                "simt scalar reads": reads * bool(is_scalar) / 4,
                "simt ragged reads": reads * p.a.is_ragged(p.m, p.k) / 4,
            },
        }

    def program(self, problem: Problem, config: Config[Tile], gpu: Gpu) -> Program:
        tile, schedule = config.tile, _schedule(problem, config.tile, config.split_k)
        builder, resident = Builder(problem, schedule.slices), _resident(tile, gpu)
        kernel = _kernel(tile, schedule.problem.transposes, resident)
        swapped, early = row_major(problem)[1], counts.fills(schedule, resident, gpu)
        return builder.program([builder.launch(kernel, schedule, swapped, tile.threads, _shared_bytes(tile), 0, early)])


def _schedule(problem: Problem, tile: Tile, split_k: int) -> Schedule:
    m, n, k = tile.threadblock
    return Schedule(row_major(problem)[0], m, n, slice_length(problem.k, split_k, k))


@cache
def _nearest_built_in(tile: Tile) -> Tile:
    """A tile of the user's has no cost weights, and borrows this one's."""
    return tile if tile in table.built_in() else min(table.built_in(), key=tile.distance)


def _shared_bytes(tile: Tile) -> int:
    m, n, k = tile.threadblock
    return FLOAT_BYTES * tile.stages * k * (m + n + 8)  # CUTLASS pads each operand by at most 4


def _resident(tile: Tile, gpu: Gpu) -> int:
    """Blocks an SM holds. A thread with an 8 x 8 share of the sums fits 128 registers if it loads little."""
    m, n, k = tile.threadblock
    light = tile.warp[0] * tile.warp[1] <= 2048 and (m + n) * k <= 16 * tile.threads
    cramped = gpu.capability >= 120 or (gpu.capability < 80 and m < n)  # there NVRTC 13.0 spills under about 150
    fewest = 168 if cramped else 128
    return max(REGISTERS_PER_SM // (tile.threads * (fewest if light else 256)), 1)


@cache
def _kernel(tile: Tile, transposes: str, resident: int) -> Kernel:
    import cutlass_library as cl
    from cutlass_library.gemm_operation import EmitGemmUniversalInstance, GemmOperation

    f32 = cl.DataType.f32
    math = cl.MathInstruction([1, 1, 1], f32, f32, f32, cl.OpcodeClass.Simt, cl.MathOperation.multiply_add)
    arch = 50 if tile.stages == 2 else 80  # CUTLASS's tag for the pipeline, not the target
    description = cl.TileDescription(list(tile.threadblock), tile.stages, [*tile.warps, 1], math, arch, 1024)
    # The emitter writes the transposed problem, with operands swapped and layouts flipped, so ask for the transpose.
    flipped = {"N": cl.LayoutType.ColumnMajor, "T": cl.LayoutType.RowMajor}
    a, b, out = (cl.TensorDescription(f32, flipped[letter], 1) for letter in (*transposes[::-1], "N"))
    operation = GemmOperation(cl.GemmKind.Universal, arch, description, a, b, out, f32)
    text = f'#include "simt/simt.cuh"\n{EmitGemmUniversalInstance().emit(operation)}'
    function = f"gemm::Simt<{operation.procedural_name()}, {_shared_bytes(tile)}>::multiply"
    return Kernel.of(f"{PRODUCT}_simt_{tile}_{transposes}", text, function, tile.threads, min(resident, 16))
