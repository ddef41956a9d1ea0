"""Hopper's tensor cores on values split into 16-bit pieces: bf16x6, f16x3, and f16x3 behind its guard."""

from dataclasses import dataclass, replace
from functools import cache
from math import prod

from gemm.cost import Cost, fetching, finishing, floor_of, is_ragged, operand_floats, scalar_stores, transfer
from gemm.families.base import Config, filling_splits
from gemm.hardware import Gpu
from gemm.launch import Builder, Launch, Program, Schedule, entry_point, prelude, slice_length
from gemm.problem import Problem, ceil_div, power_of_two_from, round_up

ANY_STRIDES = True
RAW_DEPTH = 32
PACK_DEPTH = 64
GUARD_SAMPLE = 256  # the k that the guard looks at, and so the least at which it applies
SURVEY_ROWS = SURVEY_SPAN = 128
TALLY_ROWS = 32
HELPER_THREADS = 128


@dataclass(frozen=True)
class TensorTile:
    """`rows` of one operand, streamed as float32, against `width` rows of the other."""

    rows: int
    width: int
    packed: bool = False  # the other operand is split by a launch of its own
    swapped: bool = False  # b is the streamed operand

    @property
    def panels(self) -> int:
        return ceil_div(self.width, 128)

    @property
    def panel(self) -> int:
        return self.width // self.panels

    @property
    def resident(self) -> int:
        """Blocks an SM. Two short ones hide each other's waits."""
        return 128 // self.rows

    def __str__(self) -> str:
        flags = "".join(f"_{flag}" for flag in ("packed", "swapped") if getattr(self, flag))
        return f"tensor_{self.rows}x{self.width}{flags}"


_SHAPES = (
    *(TensorTile(64, width) for width in (16, 32, 64)),
    *(TensorTile(128, width) for width in (8, 16, 32, 64, 96, 128)),
    *(TensorTile(128, width, packed=True) for width in (64, 128, 192, 256)),
)
TILES = {str(tile): tile for shape in _SHAPES for tile in (shape, replace(shape, swapped=True))}
_READY = Config(TensorTile(128, 256, packed=True), 1, "float32")  # how gemm.pack prepares an operand


def parse(name: str) -> TensorTile | None:
    return TILES.get(name)


def precisions(tile: TensorTile, gpu: Gpu) -> tuple[str, ...]:
    if not gpu.is_hopper:
        return ()
    return ("bf16x6", "f16x3", "float32") if tile.packed else ("bf16x6",)


def tiles_for(problem: Problem, gpu: Gpu) -> list[TensorTile]:
    def suits(tile: TensorTile) -> bool:
        rows, cols = (problem.n, problem.m) if tile.swapped else (problem.m, problem.n)
        if rows < min(cols, 128) or (rows <= tile.rows // 2 and tile.rows > 64 and not tile.packed):
            return False
        if tile.swapped and not tile.packed and cols >= 256 and rows <= 4 * cols:  # no better than its mirror image
            return False
        narrowest = min(cols, 16 if problem.outputs < 2**19 else 32 if cols < 256 else 64)
        return narrowest <= tile.width < 2 * max(cols, 64 if tile.packed else 8 * tile.resident + 1)

    return [tile for tile in TILES.values() if suits(tile)]


def splits(problem: Problem, tile: TensorTile, precision: str, gpu: Gpu) -> list[int]:
    count, slots = _schedule(problem, Config(tile, 1, precision)).tiles, gpu.sms * tile.resident
    least = max(ceil_div(problem.k, _longest_slice(problem, precision)), 1)
    rounds = ceil_div(count * least, slots)
    wanted = (slots // 2, *(slots * (rounds + more) for more in range(3 if rounds < 4 else 0)))
    return filling_splits(count, wanted, problem.k, PACK_DEPTH, least)


def fault(problem: Problem, config: Config, gpu: Gpu) -> str | None:
    longest = _longest_slice(problem, config.precision)
    if _schedule(problem, config).slice_length > longest:
        return f"it would sum over {longest} of k at one level: use split_k={ceil_div(problem.k, longest)} or more"
    if config.precision == "float32" and problem.k < GUARD_SAMPLE:
        return f"the guard needs k of at least {GUARD_SAMPLE}"
    if config.tile.packed and _surveyed_rows(_schedule(problem, config).problem, config.tile) >= 2**31:
        return "the operands have over 2^31 rows and columns"
    return None


def floor(problem: Problem, config: Config, gpu: Gpu) -> float:
    tile, schedule, f16 = config.tile, _schedule(problem, config), config.precision != "bf16x6"
    preparation = 7 if f16 else 2 * (tile.packed and not any(problem.ready))
    # A cycle does 2,048 products of pieces. All of a tile's panels but the first may be empty.
    return preparation + 1 + floor_of(schedule, 2048 / (3 if f16 else 6) * tile.panels, gpu)


def cost(problem: Problem, config: Config, gpu: Gpu) -> Cost:
    tile, schedule = config.tile, _schedule(problem, config)
    p, f16 = schedule.problem, config.precision != "bf16x6"
    pieces, steps = "f16" if f16 else "bf16", ceil_div(min(schedule.slice_length, p.k), RAW_DEPTH)
    a_floats, b_floats = operand_floats(p)
    ragged_a, ragged_b = is_ragged(p.a, p.m, p.k), is_ragged(p.b, p.n, p.k) and not tile.packed
    ragged_out, across = scalar_stores(schedule), ceil_div(p.n, tile.width)

    serial = {f"tensor {tile.rows} launch": 3.0, **finishing(schedule, gpu)}
    serial["tensor last stores"] = transfer(min(p.outputs * schedule.slices, gpu.sms * 128 * tile.width), gpu) / 4
    unready = 0 if _is_ready(p, tile) else b_floats
    if tile.packed and (unready or f16):
        serial |= {"pack launch": 2.0, f"pack {pieces}": transfer(2.5 * unready, gpu)}
    if f16:
        serial |= {"survey launches": 5.0, "survey": transfer(a_floats + unready, gpu)}
        serial |= {"tally": transfer(_surveyed_rows(p, tile) * GUARD_SAMPLE, gpu)}

    # Empty panels and patches are skipped. That helps where the last column of tiles is a large share of all.
    width = tile.width if schedule.units <= gpu.sms and across > 1 else round_up(p.n, tile.panel) / max(across, 1)
    mma, stores = (6 if f16 else 12) * width, 12 * min(width, round_up(p.n, 32) / max(across, 1))
    cycles = {  # of one unit of work
        f"x {tile.width}{' packed' * tile.packed} {pieces} step": steps * (mma + 400),
        "a across": steps * 20 * (not p.a.along_rows),
        "b across": steps * width / 4 * (not p.b.along_rows and not tile.packed),
        f"ragged a{' packed' * tile.packed}": steps * 100 * ragged_a,
        "ragged b": steps * width * ragged_b,
        "tile": 800,
        "stores": stores,
        "ragged stores": stores * ragged_out,
        "transposed stores": stores * (not p.out.along_rows),
    }
    per_sm, rounds = ceil_div(schedule.units, gpu.sms), ceil_div(schedule.units, gpu.sms * tile.resident)
    limits = {
        "arithmetic": {
            f"tensor {tile.rows} {name}": per_sm / tile.resident * count / gpu.megahertz
            for name, count in cycles.items()
        }
    }
    limits["arithmetic"][f"tensor {pieces} power"] = (
        schedule.units / gpu.sms / tile.resident * steps * mma / 8 / gpu.megahertz
    )
    if tile.resident > 1:
        limits["latency"] = {
            f"tensor {tile.rows} {name} latency": rounds * count / 2 / gpu.megahertz for name, count in cycles.items()
        }
    short_runs = (p.a.along_rows and p.k > 256) or tile.rows == 64
    writes = transfer(p.outputs * schedule.slices, gpu)
    limits["L2"] = {"tensor fetches": fetching(schedule, gpu)}
    limits["memory"] = {
        "tensor reads": transfer(a_floats + b_floats, gpu),
        "tensor reads in short runs": transfer(a_floats * short_runs, gpu) / 16,
        "tensor ragged reads": transfer(a_floats * ragged_a + b_floats * ragged_b, gpu) / 4,
        "tensor rereads": transfer(a_floats * (across - 1), gpu) / 8,
        "tensor writes": writes,
        f"tensor split sectors{' transposed' * (not p.out.along_rows)}": writes * schedule.splits_sectors / 2,
        "tensor split narrow patches": writes * schedule.splits_sectors * (tile.width % 64 != 0) / 4,
        "tensor transposed writes": writes * (not p.out.along_rows) / 8,
    }
    return {"serial": serial, **limits}


def program(problem: Problem, config: Config, gpu: Gpu) -> Program:
    tile, schedule = config.tile, _schedule(problem, config)
    p = schedule.problem
    ready: tuple[int, ...] = ()
    if _is_ready(p, tile):
        offsets = Builder(p, 1, _regions(_alone(p), _READY)).offsets
        ready = tuple(p.ready[1] + offset for offset in offsets[:-1])
    builder = Builder(problem, schedule.slices, _regions(p, config), ready)
    shared_bytes = _pipeline(tile, config.precision != "bf16x6")[2]
    multiply = builder.launch(
        "multiply", schedule, tile.swapped, _threads(tile), shared_bytes, min(schedule.units, gpu.sms * tile.resident)
    )
    return builder.program(_source_for(p, config), [*_preparations(builder, schedule, config, gpu), multiply])


def packing(problem: Problem, gpu: Gpu) -> Program:
    """Prepares the problem's b alone. Its workspace is what gemm.pack keeps."""
    p = _alone(problem)
    builder = Builder(p, 1, _regions(p, _READY))
    launches = tuple(_preparations(builder, _schedule(p, _READY), _READY, gpu))
    return Program(prelude(p) + _source_for(p, _READY), p.function, launches, (), builder.offsets[-1])


def _alone(problem: Problem) -> Problem:
    return replace(problem, m=0, ready=(0, 0))


def _is_ready(problem: Problem, tile: TensorTile) -> bool:
    """Whether the tile can use what gemm.pack made of b."""
    return bool(problem.ready[1]) and tile.packed and tile.panel == _READY.tile.panel


def _pack_count(problem: Problem, tile: TensorTile) -> int:
    return prod(problem.distinct(problem.b)) * ceil_div(problem.n, tile.panel) * ceil_div(problem.k, PACK_DEPTH)


def _regions(problem: Problem, config: Config) -> dict[str, int]:
    tile, regions = config.tile, {}
    if tile.packed:
        regions["planes"] = (
            _pack_count(problem, tile) * tile.panel * PACK_DEPTH * (4 if config.precision == "f16x3" else 6)
        )
    if config.precision != "bf16x6":
        rows = _surveyed_rows(problem, tile)
        regions |= {"maxima": 4 * rows * ceil_div(problem.k, SURVEY_SPAN), "scales": 4 * rows, "evidence": 44}
    return regions


def _preparations(builder: Builder, schedule: Schedule, config: Config, gpu: Gpu) -> list[Launch]:
    p, tile, launches = schedule.problem, config.tile, []

    def add(kernel: str, blocks: int, shared_bytes: int = 0) -> None:
        launches.append(builder.launch(kernel, schedule, tile.swapped, HELPER_THREADS, shared_bytes, blocks))

    if config.precision != "bf16x6":
        rows = _surveyed_rows(p, tile)
        add("survey", rows // SURVEY_ROWS * ceil_div(p.k, SURVEY_SPAN), 4 * SURVEY_ROWS * SURVEY_SPAN)
        add("tally", rows // TALLY_ROWS)
    if _is_ready(p, tile):
        if config.precision != "bf16x6" or p.k >= GUARD_SAMPLE:  # only the GPU knows which split was kept
            add("pack", min(_pack_count(p, tile), 6 * gpu.sms))
    elif tile.packed:
        add("pack", _pack_count(p, tile))
    return launches


def _schedule(problem: Problem, config: Config) -> Schedule:
    tile = config.tile
    length = slice_length(problem.k, config.split_k, PACK_DEPTH if tile.packed else RAW_DEPTH)
    return Schedule(problem.transposed() if tile.swapped else problem, tile.rows, tile.width, length)


def _longest_slice(problem: Problem, precision: str) -> int:
    """128 float32 additions in a row stay under 2^-22. cuBLAS adds far more than 256 where the result is large."""
    additions = 256 if problem.outputs >= 2**21 and min(problem.m, problem.n) >= 256 else 128
    return additions * (PACK_DEPTH if precision == "f16x3" else RAW_DEPTH)


def _surveyed_rows(problem: Problem, tile: TensorTile) -> int:
    p = problem
    a, b = (prod(p.distinct(x)) * round_up(rows, SURVEY_ROWS) for x, rows in ((p.a, p.m), (p.b, p.n)))
    return a if _is_ready(p, tile) else a + b


def _threads(tile: TensorTile) -> int:
    """A consumer warpgroup for every 64 rows, the loader, and the converter."""
    return 128 * (tile.rows // 64 + 1 + (not tile.packed))


def _pipeline(tile: TensorTile, scaled: bool) -> tuple[int, int, int]:
    """The stages of the raw ring and of the ring of pieces, and the block's shared memory."""
    raw_bytes = 4 * RAW_DEPTH * (tile.rows + (0 if tile.packed else power_of_two_from(tile.width)))
    raw, planes = (
        (4, 4) if tile.packed else (4, 2) if tile.rows == tile.width == 64 else (4 if tile.width > 64 else 5, 3)
    )
    patches, barriers = tile.rows // 16 * 2560, 16 * (raw + planes)
    return raw, planes, raw * raw_bytes + planes * tile.panel * (256 if scaled else 192) + patches + barriers


def _source_for(problem: Problem, config: Config) -> str:
    orders = (view.along_rows for view in (problem.a, problem.b, problem.out))
    return _source(replace(config.tile, swapped=False), config.precision, *orders)


@cache
def _source(tile: TensorTile, precision: str, a_along_k: bool, b_along_k: bool, out_along_rows: bool) -> str:
    scaled = precision != "bf16x6"
    raw_stages, plane_stages, shared_bytes = _pipeline(tile, scaled)
    mma = "cute::SM90::GMMA::MMA_64x{0}x16_F32{1}{1}_RS<kMajor, kMajor>"
    source = f"""#include "tensor.cuh"
struct Config {{
  static constexpr auto kPrecision = gemm::Precision::{"guarded" if precision == "float32" else precision};
  static constexpr int kRows = {tile.rows}, kPanel = {tile.panel}, kPanels = {tile.panels};
  static constexpr int kRawStages = {raw_stages}, kPlaneStages = {plane_stages}, kSharedBytes = {shared_bytes};
  static constexpr bool kPacked = {tile.packed:d}, kTransposedOut = {not out_along_rows:d};
  static constexpr bool kAlongKA = {a_along_k:d}, kAlongKB = {b_along_k:d};
  static constexpr auto kMajor = cute::SM90::GMMA::Major::K;
  using MmaBf16 = {mma.format(tile.panel, "BF16")};
  using MmaF16 = {mma.format(tile.panel, "F16")};
}};
using Kernel = gemm::Tensor<Config>;
using Guard = gemm::Guard<Config::kAlongKA, Config::kAlongKB>;
"""
    helpers = ["Guard::survey", "Guard::tally"] * scaled + ["Kernel::Packed::pack"] * tile.packed
    source += "".join(entry_point(helper.split("::")[-1], helper, HELPER_THREADS, resident=3) for helper in helpers)
    return source + entry_point("multiply", "Kernel::multiply", _threads(tile), tile.resident)
