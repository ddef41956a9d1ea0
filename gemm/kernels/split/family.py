"""What the tensor-core families do alike: bf16x6, f16x3, and f16x3 behind its guard, with b split ahead or not."""

from abc import abstractmethod
from collections.abc import Sequence

from gemm.kernels.common import counts
from gemm.kernels.common.builder import Builder, program_of
from gemm.kernels.common.schedule import Schedule, slice_length
from gemm.kernels.family import Config, Cost, Family, filling_splits, shared_memory_fault
from gemm.kernels.gpu import Gpu
from gemm.kernels.program import Launch, Program
from gemm.kernels.split import preparation
from gemm.kernels.split.preparation import Preparation, Regions
from gemm.kernels.split.split import FORMATS, RAW_DEPTH, SHORT_DEPTH, chain_length, is_scaled
from gemm.kernels.split.tile import TileType
from gemm.problem.problem import Problem, ceil_div

MAX_CARRIES = 256  # additions at the second level of a sum, past which split-K gives it a third


class SplitFamily(Family[TileType]):
    sums_alike = True

    @abstractmethod
    def is_native(self, gpu: Gpu) -> bool:
        """Whether it is that GPU's own way to the tensor cores. Elsewhere its tiles run only when they are named."""

    @abstractmethod
    def rate(self, gpu: Gpu) -> int:
        """Products of pieces in one SM's cycle."""

    @abstractmethod
    def resident(self, tile: TileType, gpu: Gpu) -> int:
        """Blocks an SM."""

    @abstractmethod
    def product(
        self, builder: Builder, part: Schedule, config: Config[TileType], chain: int, gram_parts: int, gpu: Gpu
    ) -> Launch: ...

    @abstractmethod
    def product_cost(self, schedule: Schedule, config: Config[TileType], gpu: Gpu, parts: int, units: int) -> Cost:
        """Of the products alone, in `parts` launches of that many units."""

    def carry_bytes(self, schedule: Schedule, tile: TileType, gpu: Gpu) -> int:
        """Of workspace, for sums that need a second level."""
        return 0

    def arithmetics(self, tile: TileType) -> tuple[str, ...]:
        return tuple(FORMATS) if tile.presplit else ("bf16x6",)

    def mirrored(self, tile: TileType) -> TileType:
        return tile.mirrored()

    def tiles_for(self, problem: Problem, gpu: Gpu, among: Sequence[TileType] | None = None) -> list[TileType]:
        def suits(tile: TileType) -> bool:
            rows, cols = (problem.n, problem.m) if tile.swapped else (problem.m, problem.n)
            if rows < min(cols, 128) or (rows <= tile.rows // 2 and tile.rows > 64 and not tile.presplit):
                return False
            if tile.swapped and not tile.presplit and cols >= 256 and rows <= 4 * cols:  # its mirror image is as good
                return False
            narrowest = min(cols, 16 if problem.outputs < 2**19 else 32 if cols < 256 else 64)
            return narrowest <= tile.width < 2 * max(cols, 64 if tile.presplit else 1024 // tile.rows + 1)

        return [tile for tile in among or self.tiles() if suits(tile)] if self.is_native(gpu) else []

    def tiles_to_tune(self, exhaustive: bool, gpu: Gpu) -> Sequence[TileType]:
        return super().tiles_to_tune(exhaustive and self.is_native(gpu), gpu)

    def splits(self, problem: Problem, tile: TileType, arithmetic: str, gpu: Gpu) -> list[int]:
        """Besides those that fill the GPU, those that do so with slices too short to need a second level."""
        slots = gpu.sms * self.resident(tile, gpu)
        count = _parts(*_laid_out(problem, Config(tile, 1, arithmetic)))[0].tiles
        chains, found = max(ceil_div(problem.k, chain_length(problem, arithmetic)), 1), set()
        for least in {chains, ceil_div(chains, MAX_CARRIES)}:
            rounds = ceil_div(count * least, slots)
            wanted = (slots // 2, *(slots * (rounds + more) for more in range(3 if rounds < 4 else 0)))
            found.update(filling_splits(count, wanted, problem.k, preparation.DEPTH, least))
        return sorted(found)

    def fault(self, problem: Problem, config: Config[TileType], gpu: Gpu) -> str | None:
        tile, _, arithmetic = config
        if tile.presplit and (found := preparation.fault(problem, arithmetic)):
            return found
        return shared_memory_fault(tile.shared_bytes(arithmetic), gpu)

    def floor(self, problem: Problem, config: Config[TileType], gpu: Gpu) -> float:
        tile, split_k, arithmetic = config
        before = 7 if is_scaled(arithmetic) else 2 * (tile.presplit and not any(problem.packed))
        rate = self.rate(gpu) / FORMATS[arithmetic][0].products * tile.panels  # all panels but one may be empty
        return before + 1 + counts.floor_of(_schedule(problem, tile, split_k), rate, gpu)

    def cost(self, problem: Problem, config: Config[TileType], gpu: Gpu) -> Cost:
        whole, before = _laid_out(problem, config)
        parts = _parts(whole, before)
        terms = self.product_cost(whole, config, gpu, len(parts), parts[0].units)
        terms["serial"] |= before.cost(gpu) if before else {}
        return terms

    def program(self, problem: Problem, config: Config[TileType], gpu: Gpu) -> Program:
        (whole, before), chain = _laid_out(problem, config), chain_length(problem, config.arithmetic)
        regions = before.regions if before else Regions()
        if min(whole.slice_length, problem.k) > chain:
            regions = regions._replace(carries=self.carry_bytes(whole, config.tile, gpu))
        builder, launches = Builder(problem, whole.slices, regions, before.packed_regions if before else ()), []
        for part in _parts(whole, before):
            product = self.product(builder, part, config, chain, before.gram_parts if before else 0, gpu)
            launches += before.launches(builder, product.swapped, product.fixed, part.columns, gpu) if before else []
            launches.append(product)
        return builder.program(launches)

    def packing(self, problem: Problem, gpu: Gpu) -> Program | None:
        if not (self.runs_on(gpu) and gpu.splitting_pays) or min(problem.n, problem.k) < preparation.LEAST_PACKED_SIDE:
            return None
        p, work = preparation.alone(problem), Preparation.of_packing(problem)
        builder = Builder(p, 1, work.regions)
        fixed = builder.arguments(Schedule(p, 1, preparation.PACKED_PANEL, p.k), False, 1)
        return program_of(p, work.launches(builder, False, fixed, range(p.n), gpu), builder.workspace_size)


def _schedule(problem: Problem, tile: TileType, split_k: int) -> Schedule:
    depth = preparation.DEPTH if tile.presplit or problem.batch_invariant else RAW_DEPTH
    length = slice_length(problem.k, split_k, depth)
    if problem.k > SHORT_DEPTH:  # a sum of one step cannot be told from a copy, and so is not nudged
        length = max(length, 2 * RAW_DEPTH)
    return Schedule(problem.transposed() if tile.swapped else problem, tile.rows, tile.width, length)


def _laid_out(problem: Problem, config: Config[TileType]) -> tuple[Schedule, Preparation | None]:
    tile, split_k, arithmetic = config
    whole = _schedule(problem, tile, split_k)
    return whole, Preparation(whole.problem, arithmetic, tile.panel, tile.width) if tile.presplit else None


def _parts(whole: Schedule, before: Preparation | None) -> list[Schedule]:
    """One for each launch of the product."""
    if not before or len(before.parts) < 2:
        return [whole]
    return [Schedule(whole.problem, whole.m, whole.n, whole.slice_length, columns=columns) for columns in before.parts]
