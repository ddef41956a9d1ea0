"""Hopper's tensor cores, through wgmma."""

from collections.abc import Sequence

from gemm.kernels.common import counts
from gemm.kernels.common.builder import Builder
from gemm.kernels.common.counts import transfer
from gemm.kernels.common.schedule import Schedule
from gemm.kernels.family import Config, Cost
from gemm.kernels.gpu import FULL_RATE, Gpu
from gemm.kernels.hopper.tensor import TILES, TensorTile, kernel
from gemm.kernels.program import Launch
from gemm.kernels.split.costs import memory_cost
from gemm.kernels.split.family import SplitFamily
from gemm.kernels.split.split import FORMATS, RAW_DEPTH
from gemm.problem.dtypes import FLOAT_BYTES
from gemm.problem.problem import ceil_div, round_up


class Hopper(SplitFamily[TensorTile]):
    name = "tensor"
    tile_type = TensorTile
    hardware = "a Hopper GPU (sm_90)"
    compile_seconds = 1.7

    def tiles(self) -> Sequence[TensorTile]:
        return TILES

    def runs_on(self, gpu: Gpu) -> bool:
        return gpu.has_wgmma and gpu.tensor_rate > 0

    def is_native(self, gpu: Gpu) -> bool:
        return True

    def rate(self, gpu: Gpu) -> int:
        return gpu.tensor_rate

    def resident(self, tile: TensorTile, gpu: Gpu) -> int:
        return tile.resident

    def carry_bytes(self, schedule: Schedule, tile: TensorTile, gpu: Gpu) -> int:
        return min(schedule.units, gpu.sms * tile.resident) * tile.rows * tile.width * FLOAT_BYTES

    def product(
        self, builder: Builder, part: Schedule, config: Config[TensorTile], chain: int, gram_parts: int, gpu: Gpu
    ) -> Launch:
        (tile, _, arithmetic), p = config, part.problem
        blocks = min(part.units, gpu.sms * tile.resident)
        return builder.launch(
            kernel(tile, arithmetic, p.a.along_rows, p.out.along_rows, p.batch_invariant),
            part,
            tile.swapped,
            tile.threads,
            tile.shared_bytes(arithmetic),
            blocks,
            chain_length=chain,
            gram_parts=gram_parts,
            triangle=_triangle(part, blocks) if gram_parts and p.count == part.slices == 1 else (0, 0, 0),
        )

    def product_cost(self, schedule: Schedule, config: Config[TensorTile], gpu: Gpu, parts: int, units: int) -> Cost:
        (tile, _, arithmetic), p = config, schedule.problem
        pieces, steps = FORMATS[arithmetic][0], ceil_div(min(schedule.slice_length, p.k), RAW_DEPTH)
        across, written = ceil_div(p.n, tile.width), counts.written_bytes(schedule)
        serial = {f"tensor {tile.rows} launch": 3.0 * parts, **counts.finishing(schedule, gpu)}
        serial["tensor last stores"] = transfer(min(written, gpu.sms * 128 * tile.width * FLOAT_BYTES), gpu) / 4

        # Empty panels and patches are skipped. That helps where the last column of tiles is a large share of all.
        width = tile.width if schedule.units <= gpu.sms and across > 1 else round_up(p.n, tile.panel) / max(across, 1)
        mma = 2 * pieces.products * width * FULL_RATE / gpu.tensor_rate
        stores = 12 * min(width, round_up(p.n, 32) / max(across, 1))
        cycles = {  # of one unit of work
            f"x {tile.width}{' presplit' * tile.presplit} {pieces.name} step": steps * (mma + 400),
            "a across": steps * 20 * (not p.a.along_rows),
            "b across": steps * width / 4 * (not p.b.along_rows and not tile.presplit),
            f"ragged a{' presplit' * tile.presplit}": steps * 100 * p.a.is_ragged(p.m, p.k),
            "ragged b": steps * width * (p.b.is_ragged(p.n, p.k) and not tile.presplit),
            "tile": 800,
            "stores": stores,
            "ragged stores": stores * counts.scalar_stores(schedule),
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
                f"tensor {tile.rows} {name} latency": rounds * count / 2 / gpu.megahertz
                for name, count in cycles.items()
            }
        short_runs = (p.a.along_rows and p.k > 256) or tile.rows == 64
        return {"serial": serial, **limits, **memory_cost(self.name, schedule, tile, short_runs, gpu)}


def _triangle(schedule: Schedule, blocks: int) -> tuple[int, int, int]:
    """The fields of that name, for the order in tasks.cuh."""
    columns, down = schedule.columns[:: schedule.n], ceil_div(schedule.problem.m, schedule.m)
    under = sum(down - col // schedule.m - 1 for col in columns)
    idle = -under % blocks  # in the last round of those
    takers = idle if schedule.n == 2 * schedule.m and len(columns) <= 2 * idle else blocks
    return under + ceil_div(len(columns), takers) * blocks, under, takers
