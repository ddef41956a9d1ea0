"""The tensor cores of any GPU from Ampere on, through mma.sync."""

from collections.abc import Sequence

from gemm.kernels.ampere.mma import TILES, MmaTile, kernel
from gemm.kernels.common import counts
from gemm.kernels.common.builder import Builder
from gemm.kernels.common.counts import transfer
from gemm.kernels.common.schedule import Schedule
from gemm.kernels.family import Config, Cost
from gemm.kernels.gpu import MOST_MMA_RATE, Gpu
from gemm.kernels.program import Launch
from gemm.kernels.split.costs import memory_cost
from gemm.kernels.split.family import SplitFamily
from gemm.kernels.split.split import FORMATS, RAW_DEPTH
from gemm.problem.problem import ceil_div, round_up


class Ampere(SplitFamily[MmaTile]):
    name = "mma"
    tile_type = MmaTile
    hardware = "the tensor cores of sm_80 or newer"
    compile_seconds = 2.2

    def tiles(self) -> Sequence[MmaTile]:
        return TILES

    def runs_on(self, gpu: Gpu) -> bool:
        return gpu.tensor_rate > 0

    def is_native(self, gpu: Gpu) -> bool:
        return not gpu.has_wgmma

    def rate(self, gpu: Gpu) -> int:
        return gpu.mma_rate

    def resident(self, tile: MmaTile, gpu: Gpu) -> int:
        return min(tile.resident, gpu.blocks_within(tile.footprint))

    def product(
        self, builder: Builder, part: Schedule, config: Config[MmaTile], chain: int, gram_parts: int, gpu: Gpu
    ) -> Launch:
        (tile, _, arithmetic), p = config, part.problem
        own = kernel(tile, arithmetic, p.a.along_rows, p.out.along_rows, p.batch_invariant)
        early = counts.fills(part, self.resident(tile, gpu), gpu)
        return builder.launch(
            own, part, tile.swapped, tile.threads, tile.footprint, 0, early, chain_length=chain, gram_parts=gram_parts
        )

    def product_cost(self, schedule: Schedule, config: Config[MmaTile], gpu: Gpu, parts: int, units: int) -> Cost:
        (tile, _, arithmetic), p = config, schedule.problem
        pieces, steps = FORMATS[arithmetic][0], ceil_div(min(schedule.slice_length, p.k), RAW_DEPTH)
        kind = f"{tile.rows} x {tile.width}{' presplit' * tile.presplit} {pieces.name}"
        b_rows = tile.width * (not tile.presplit)
        stores = tile.rows / 12 * min(tile.width, round_up(p.n, 32) / max(ceil_div(p.n, tile.width), 1))
        count = steps * RAW_DEPTH * tile.rows * tile.width * pieces.products
        # What a tile's products take beyond their peak does not grow with slower tensor cores, so those count apart.
        products, slower = count / MOST_MMA_RATE, count / gpu.mma_rate - count / MOST_MMA_RATE
        cycles = {  # of one unit of work, beside its products
            "splitting": steps * (tile.rows + 2 * b_rows) * 128 / gpu.lanes,
            "step": steps * 50,
            "a across": steps * tile.rows / 4 * (not p.a.along_rows),
            "b across": steps * b_rows / 4 * (not p.b.along_rows),
            "ragged a": steps * tile.rows * p.a.is_ragged(p.m, p.k),
            "ragged b": steps * b_rows * p.b.is_ragged(p.n, p.k),
            "tile": 300,
            "stores": stores,
            "ragged stores": stores * counts.scalar_stores(schedule),
            "transposed stores": stores * (not p.out.along_rows),
        }
        per_sm, cycle = ceil_div(units, gpu.sms), 1 / gpu.megahertz
        together = self.resident(tile, gpu)
        rounds, last = parts * ceil_div(per_sm, together), per_sm % together
        per_sm *= parts
        return {
            "serial": {
                "mma launch": 3.0 * parts,
                "mma lone block": (last == 1 and together > 1) * products * cycle / 4,
                "mma last stores": transfer(min(counts.written_bytes(schedule), gpu.sms * 2**16), gpu) / 4,
                **counts.finishing(schedule, gpu),
            },
            "arithmetic": {
                f"mma {kind} products": per_sm * products * cycle,
                "mma slower products": per_sm * slower * cycle,
                **{f"mma {name}": per_sm * own * cycle / 2 for name, own in cycles.items()},
            },
            "latency": {
                f"mma {kind} latency": rounds * (products + 200 * steps) * cycle,
                "mma first read": rounds * 1500 * cycle,
                **{f"mma {name} latency": rounds * own * cycle for name, own in cycles.items()},
            },
            **memory_cost(self.name, schedule, tile, p.a.along_rows and p.k > 256, gpu),
        }
