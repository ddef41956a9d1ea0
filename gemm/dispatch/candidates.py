"""The configs that could run a problem, and their predicted times."""

from collections.abc import Iterable, Iterator
from typing import Any

from gemm.dispatch import cost, invariance
from gemm.dispatch.request import Request
from gemm.kernels.common.parts import in_parts
from gemm.kernels.families import FAMILIES, AnyConfig, family_of
from gemm.kernels.family import Config
from gemm.kernels.gpu import Gpu
from gemm.kernels.program import Program
from gemm.problem.problem import Problem

Offer = tuple[Any, str]  # a tile and an arithmetic


def candidates(problem: Problem, gpu: Gpu, request: Request) -> list[AnyConfig]:
    """Never empty: a request that nothing meets is a ValueError."""
    if valid := valid_configs(problem, gpu, request):
        return valid
    request = invariance.settled(problem, gpu, request)
    if config := next(_configs(problem, gpu, _offers(problem, gpu, request), request.split_k), None):
        raise ValueError(f"{config} cannot run {problem}: {fault(problem, config, gpu)}")
    asked = f"precision {request.precision!r}" if request.tile is None else f"tile {request.tile}"
    tiles = [request.tile] if request.tile else [tile for family in FAMILIES.values() for tile in family.tiles()]
    able = [family_of(tile) for tile in tiles if set(request.arithmetics) & set(family_of(tile).arithmetics(tile))]
    if able:
        needs = " or ".join(dict.fromkeys(family.hardware for family in able))
        fails = " with tensor cores that failed their probe" * (gpu.is_probed and not gpu.tensor_rate)
        raise ValueError(f"{asked} needs {needs}, and {gpu.name} is {gpu.arch}{fails}")
    wanted = f"the arithmetic {request.arithmetic}" if request.arithmetic else f"precision {request.precision!r}"
    offered = " and ".join(family_of(request.tile).arithmetics(request.tile))
    raise ValueError(f"{asked} conflicts with {wanted}: it offers {offered}")


def valid_configs(problem: Problem, gpu: Gpu, request: Request) -> list[AnyConfig]:
    """Of every tile that suits the problem, whether or not the catalogue has it."""
    request = invariance.settled(problem, gpu, request)
    return configs_of(problem, gpu, _offers(problem, gpu, request), request.split_k)


def configs_of(problem: Problem, gpu: Gpu, offers: Iterable[Offer], split_k: int | None = None) -> list[AnyConfig]:
    return [config for config in _configs(problem, gpu, offers, split_k) if not fault(problem, config, gpu)]


def _configs(problem: Problem, gpu: Gpu, offers: Iterable[Offer], split_k: int | None) -> Iterator[AnyConfig]:
    for tile, arithmetic in offers:
        for split in [split_k] if split_k else family_of(tile).splits(problem, tile, arithmetic, gpu):
            yield Config(tile, split, arithmetic)


def _offers(problem: Problem, gpu: Gpu, request: Request) -> Iterator[Offer]:
    wanted = request.arithmetics
    for family in [family_of(request.tile)] if request.tile else FAMILIES.values():
        if family.runs_on(gpu) and (family.sums_alike or not request.batch_invariant):
            for tile in [request.tile] if request.tile else family.tiles_for(problem, gpu):
                yield from ((tile, arithmetic) for arithmetic in family.arithmetics(tile) if arithmetic in wanted)


def ranked(
    problem: Problem, gpu: Gpu, configs: Iterable[AnyConfig], weights: cost.Weights | None = None
) -> list[tuple[float, AnyConfig]]:
    """With their predicted microseconds, fastest first."""
    return sorted([(predict(problem, config, gpu, weights), config) for config in configs], key=lambda pair: pair[0])


def fastest(problem: Problem, gpu: Gpu, configs: list[AnyConfig]) -> AnyConfig:
    """The first that `ranked` gives, found sooner."""
    if len(configs) == 1:
        return configs[0]
    best, winner = float("inf"), 0
    for floor, index in sorted([(family_of(c.tile).floor(problem, c, gpu), i) for i, c in enumerate(configs)]):
        if floor > best:  # so it need not be predicted, nor any after it
            break
        best, winner = min((best, winner), (predict(problem, configs[index], gpu), index))
    return configs[winner]


def fault(problem: Problem, config: AnyConfig, gpu: Gpu) -> str | None:
    return family_of(config.tile).fault(problem, config, gpu)


def predict(problem: Problem, config: AnyConfig, gpu: Gpu, weights: cost.Weights | None = None) -> float:
    terms = family_of(config.tile).cost(problem, config, gpu)
    return cost.microseconds(terms, cost.weights_for(gpu) if weights is None else weights)


def program(problem: Problem, config: AnyConfig, gpu: Gpu) -> Program:
    family = family_of(config.tile)
    if problem.batch_invariant:  # its split_k cannot yield to a large workspace
        return in_parts(problem, config.split_k, lambda part: family.program(part, config, gpu))
    return family.program(problem, config, gpu)
