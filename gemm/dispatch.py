"""Chooses a config for a problem. Nothing here touches a GPU."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gemm import cost, tuned
from gemm.errors import integer
from gemm.families import FAMILIES, Config, family_of, find_tile
from gemm.families.base import MAX_SPLIT_K
from gemm.hardware import Gpu
from gemm.launch import Program
from gemm.problem import Problem
from gemm.shape import Shape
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


DEFAULT = Request()


class Choice(NamedTuple):
    config: Config
    reason: str


def choose(problem: Problem, gpu: Gpu, request: Request) -> Choice:
    """From the first of: the request, the user's tuning, the cost model."""
    if request.tile is None and request.split_k is None and (choice := _tuned(problem, gpu, request)):
        return choice
    config = _fastest(problem, gpu, request)
    return Choice(config, "the cost model's choice" if request.tile is None else "named by the caller")


def _fastest(problem: Problem, gpu: Gpu, request: Request) -> Config:
    """The first of `ranked`, without predicting the configs whose floor already loses."""
    configs = candidates(problem, gpu, request)
    best, winner = float("inf"), 0
    for floor, index in sorted((family_of(c.tile).floor(problem, c, gpu), i) for i, c in enumerate(configs)):
        if floor > best:
            break
        best, winner = min((best, winner), (predict(problem, configs[index], gpu), index))
    return configs[winner]


def _tuned(problem: Problem, gpu: Gpu, request: Request) -> Choice | None:
    column_major = not problem.out.along_rows and min(problem.m, problem.n) > 1
    if column_major or any(problem.ready) or not problem.flops:  # the tuner times none of these
        return None
    shape = Shape.of(problem, request.precision)
    for entry, path in tuned.entries_for(shape, gpu.name):
        try:
            return Choice(config_of(entry, problem, gpu, request.precision), f"tuned, in {path}")
        except (TypeError, ValueError) as error:
            tuned.skip(f"the entry for {shape} in {path}", error)
    return None


def config_of(entry: tuned.Entry, problem: Problem, gpu: Gpu, precision: str) -> Config:
    """The config that a tuning entry names, or an error that says why it is stale."""
    request = Request.of(precision, entry.get("tile", ""), entry.get("split_k", 1))
    for config in candidates(problem, gpu, request):
        if config.precision == entry.get("arithmetic"):
            return config
    raise ValueError(f"{request.tile} does not offer the arithmetic {entry.get('arithmetic')!r} here")


def ranked(problem: Problem, gpu: Gpu, request: Request) -> list[tuple[float, Config]]:
    """The valid configs with their predicted microseconds, fastest first."""
    timed = [(predict(problem, config, gpu), config) for config in candidates(problem, gpu, request)]
    return sorted(timed, key=lambda pair: pair[0])


def candidates(problem: Problem, gpu: Gpu, request: Request) -> list[Config]:
    """Never empty: a request that nothing meets is a ValueError."""
    if valid := valid_configs(problem, gpu, request):
        return valid
    if request.precision in ("bf16x6", "f16x3") and not gpu.is_hopper:
        raise ValueError(f"precision {request.precision!r} needs a Hopper GPU (sm_90), and {gpu.name} is {gpu.arch}")
    if config := next(_configs(problem, gpu, request), None):
        raise ValueError(f"{config} cannot run {problem}: {fault(problem, config, gpu)}")
    offered = family_of(request.tile).precisions(request.tile, gpu)
    has = f"offers {' and '.join(offered)}" if offered else f"does not run on {gpu.name}"
    raise ValueError(f"tile {request.tile} conflicts with precision {request.precision!r}: it {has}")


def valid_configs(problem: Problem, gpu: Gpu, request: Request) -> list[Config]:
    return [config for config in _configs(problem, gpu, request) if not fault(problem, config, gpu)]


def _configs(problem: Problem, gpu: Gpu, request: Request) -> Iterator[Config]:
    for tile in (
        [request.tile] if request.tile else [t for family in FAMILIES.values() for t in family.tiles_for(problem, gpu)]
    ):
        family = family_of(tile)
        for precision in family.precisions(tile, gpu):
            if precision in PRECISIONS[request.precision]:
                for split_k in [request.split_k] if request.split_k else family.splits(problem, tile, precision, gpu):
                    yield Config(tile, split_k, precision)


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
