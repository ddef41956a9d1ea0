"""Chooses a config for a problem."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gemm.dispatch import cost, tuned
from gemm.dispatch.request import Request
from gemm.dispatch.shape import Shape
from gemm.kernels.families import FAMILIES, AnyConfig, family_of
from gemm.kernels.family import Config
from gemm.kernels.gpu import Gpu
from gemm.kernels.program import Program
from gemm.problem.problem import Problem

MAX_WORKSPACE = 1 << 30  # bytes, unless nothing within it meets the caller's tile and split_k

# Each is told of every problem that a call or a plan brings, with its precision.
observers: list[Callable[[Problem, str], None]] = []


class Choice(NamedTuple):
    config: AnyConfig
    reason: str
    microseconds: float  # as the cost model has it
    program: Program


def note(problem: Problem, request: Request) -> None:
    for observer in tuple(observers):
        observer(problem, request.precision)


def choose(problem: Problem, gpu: Gpu, request: Request) -> Choice:
    """From the first of: the request, the user's tuning, the cost model."""
    if request.tile is None and request.split_k is None and (choice := _tuned(problem, gpu, request)):
        return choice
    configs = candidates(problem, gpu, request)
    best, winner = float("inf"), 0
    for floor, index in sorted((family_of(c.tile).floor(problem, c, gpu), i) for i, c in enumerate(configs)):
        if floor > best:  # so it need not be predicted, nor any after it
            break
        best, winner = min((best, winner), (predict(problem, configs[index], gpu), index))
    reason = "the cost model's choice" if request.tile is None else "named by the caller"
    fastest = Choice(configs[winner], reason, best, program(problem, configs[winner], gpu))
    if fastest.program.workspace_size <= MAX_WORKSPACE:
        return fastest
    choices = _choices(problem, gpu, request, f"{reason} within {MAX_WORKSPACE >> 30} GiB of workspace")
    return next((other for other in choices if other.program.workspace_size <= MAX_WORKSPACE), fastest)


def leanest(problem: Problem, gpu: Gpu, request: Request) -> Choice:
    """The fastest of the configs that need least workspace."""
    choices = _choices(problem, gpu, request, "it needs least workspace")
    return min(choices, key=lambda choice: choice.program.workspace_size)


def _choices(problem: Problem, gpu: Gpu, request: Request, reason: str) -> Iterator[Choice]:
    for time, config in ranked(problem, gpu, request):
        yield Choice(config, reason, time, program(problem, config, gpu))


def _tuned(problem: Problem, gpu: Gpu, request: Request) -> Choice | None:
    column_major = not problem.out.along_rows and min(problem.m, problem.n) > 1
    if column_major or any(problem.packed) or not problem.flops:  # the tuner times none of these
        return None
    shape = Shape.of(problem, request.precision)
    for entry, path in tuned.entries_for(shape, gpu.name):
        try:
            config = config_of(entry, problem, gpu, request.precision)
        except (TypeError, ValueError) as error:
            tuned.skip(f"the entry for {shape} in {path}", error)
        else:
            return Choice(config, f"tuned, in {path}", predict(problem, config, gpu), program(problem, config, gpu))
    return None


def config_of(entry: tuned.Entry, problem: Problem, gpu: Gpu, precision: str) -> AnyConfig:
    """The config that a tuning entry names, or an error that says why it is stale."""
    request = Request.of(precision, entry.get("tile", ""), entry.get("split_k", 1))
    for config in candidates(problem, gpu, request):
        if config.precision == entry.get("arithmetic"):
            return config
    raise ValueError(f"{request.tile} does not offer the arithmetic {entry.get('arithmetic')!r} here")


def ranked(
    problem: Problem, gpu: Gpu, request: Request, weights: cost.Weights | None = None
) -> list[tuple[float, AnyConfig]]:
    """The valid configs with their predicted microseconds, fastest first."""
    timed = [(predict(problem, config, gpu, weights), config) for config in candidates(problem, gpu, request)]
    return sorted(timed, key=lambda pair: pair[0])


def candidates(problem: Problem, gpu: Gpu, request: Request) -> list[AnyConfig]:
    """Never empty: a request that nothing meets is a ValueError."""
    if valid := valid_configs(problem, gpu, request):
        return valid
    if config := next(_configs(problem, gpu, request), None):
        raise ValueError(f"{config} cannot run {problem}: {fault(problem, config, gpu)}")
    asked = f"precision {request.precision!r}" if request.tile is None else f"tile {request.tile}"
    tiles = [request.tile] if request.tile else [tile for family in FAMILIES.values() for tile in family.tiles()]
    able = [family_of(tile) for tile in tiles if set(request.arithmetics) & set(family_of(tile).arithmetics(tile))]
    if able:
        needs = " or ".join(dict.fromkeys(family.hardware for family in able))
        raise ValueError(f"{asked} needs {needs}, and {gpu.name} is {gpu.arch}")
    wanted = f"the arithmetic {request.arithmetic}" if request.arithmetic else f"precision {request.precision!r}"
    offered = " and ".join(family_of(request.tile).arithmetics(request.tile))
    raise ValueError(f"{asked} conflicts with {wanted}: it offers {offered}")


def valid_configs(problem: Problem, gpu: Gpu, request: Request) -> list[AnyConfig]:
    return [config for config in _configs(problem, gpu, request) if not fault(problem, config, gpu)]


def _configs(problem: Problem, gpu: Gpu, request: Request) -> Iterator[AnyConfig]:
    wanted = request.arithmetics
    for family in [family_of(request.tile)] if request.tile else FAMILIES.values():
        if not family.runs_on(gpu):
            continue
        for tile in [request.tile] if request.tile else family.tiles_for(problem, gpu):
            for arithmetic in family.arithmetics(tile):
                if arithmetic in wanted:
                    splits = [request.split_k] if request.split_k else family.splits(problem, tile, arithmetic, gpu)
                    yield from (Config(tile, split_k, arithmetic) for split_k in splits)


def fault(problem: Problem, config: AnyConfig, gpu: Gpu) -> str | None:
    return family_of(config.tile).fault(problem, config, gpu)


def predict(problem: Problem, config: AnyConfig, gpu: Gpu, weights: cost.Weights | None = None) -> float:
    terms = family_of(config.tile).cost(problem, config, gpu)
    return cost.microseconds(terms, cost.fitted_weights() if weights is None else weights)


def program(problem: Problem, config: AnyConfig, gpu: Gpu) -> Program:
    return family_of(config.tile).program(problem, config, gpu)
