"""Chooses a config for a problem. Pure: nothing here touches a GPU."""

from typing import Any, NamedTuple

from gemm import cost
from gemm.errors import integer
from gemm.families import FAMILIES, Config, family_of, find_tile
from gemm.families.base import MAX_SPLIT_K
from gemm.hardware import Gpu
from gemm.launch import Program
from gemm.problem import Problem
from gemm.tile import Tile

# What the user may ask for, and the arithmetic that each request allows.
PRECISIONS = {
    "float32": ("ieee", "bf16x6", "float32"),
    "ieee": ("ieee",),
    "bf16x6": ("bf16x6",),
    "f16x3": ("f16x3",),
}


class Request(NamedTuple):
    """The user's constraints on the choice."""

    precision: str = "float32"
    tile: Any = None
    split_k: int | None = None

    @classmethod
    def of(cls, precision: Any = "float32", tile: Any = None, split_k: Any = None) -> "Request":
        if not isinstance(precision, str) or precision not in PRECISIONS:
            raise ValueError(f"precision must be one of {', '.join(map(repr, PRECISIONS))}, not {precision!r}")
        tile = None if tile is None else find_tile(tile)
        if split_k is None:
            return cls(precision, tile, 1 if isinstance(tile, Tile) else None)
        return cls(precision, tile, integer("split_k", split_k, 1, MAX_SPLIT_K))


class Choice(NamedTuple):
    config: Config
    reason: str


def choose(problem: Problem, gpu: Gpu, request: Request) -> Choice:
    config = ranked(problem, gpu, request)[0][1]
    return Choice(config, "the cost model's choice" if request.tile is None else "named by the caller")


def ranked(problem: Problem, gpu: Gpu, request: Request) -> list[tuple[float, Config]]:
    """The valid configs with their predicted microseconds, fastest first."""
    timed = [(predict(problem, config, gpu), config) for config in candidates(problem, gpu, request)]
    return sorted(timed, key=lambda pair: pair[0])


def candidates(problem: Problem, gpu: Gpu, request: Request) -> list[Config]:
    """Never empty: a request that nothing meets is a ValueError."""
    if request.precision in ("bf16x6", "f16x3") and not gpu.is_hopper:
        raise ValueError(f"precision {request.precision!r} needs a Hopper GPU (sm_90), and {gpu.name} is {gpu.arch}")
    tiles = [request.tile] if request.tile else [t for f in FAMILIES.values() for t in f.tiles_for(problem, gpu)]
    configs = [
        Config(tile, split_k, precision)
        for tile in tiles
        for precision in family_of(tile).precisions(tile, gpu)
        if precision in PRECISIONS[request.precision]
        for split_k in ([request.split_k] if request.split_k else family_of(tile).splits(problem, tile, precision, gpu))
    ]
    if not configs:
        offered = family_of(request.tile).precisions(request.tile, gpu)
        has = f"offers {' and '.join(offered)}" if offered else f"does not run on {gpu.name}"
        raise ValueError(f"tile {request.tile} conflicts with precision {request.precision!r}: it {has}")
    if valid := [config for config in configs if not fault(problem, config, gpu)]:
        return valid
    raise ValueError(f"{configs[0]} cannot run {problem}: {fault(problem, configs[0], gpu)}")


def fault(problem: Problem, config: Config, gpu: Gpu) -> str | None:
    return family_of(config.tile).fault(problem, config, gpu)


def predict(problem: Problem, config: Config, gpu: Gpu) -> float:
    return cost.microseconds(family_of(config.tile).cost(problem, config, gpu), cost.fitted_weights())


def program(problem: Problem, config: Config, gpu: Gpu) -> Program:
    return family_of(config.tile).program(problem, config, gpu)


def leanest(problem: Problem, gpu: Gpu, request: Request) -> Config:
    """The fastest of the configs that need least workspace."""
    configs = [config for _, config in ranked(problem, gpu, request)]
    return min(configs, key=lambda config: program(problem, config, gpu).workspace_size)
