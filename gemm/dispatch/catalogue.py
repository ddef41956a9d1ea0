"""The kernels that default calls choose from: configs/catalogue.csv, which docs/tuning.md describes."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from gemm import configs
from gemm.dispatch.candidates import Offer, program
from gemm.dispatch.shape import Shape
from gemm.kernels.ampere import probe
from gemm.kernels.common import map as elementwise
from gemm.kernels.common.schedule import row_major
from gemm.kernels.families import FAMILIES, family_of, find_tile
from gemm.kernels.family import Config, Family
from gemm.kernels.gpu import Gpu
from gemm.kernels.program import Program
from gemm.problem.function import copier
from gemm.problem.problem import Problem

CUDA_CORES = "other"  # the part of the table for GPUs whose tensor cores gain little

# Most needed first, each with the transposes that it serves where the result is row-major.
Part = Mapping[Offer, Iterable[str]]


def offers(problem: Problem, gpu: Gpu, suited: bool = True) -> list[Offer]:
    """Those that suit the problem, or else all that serve its layouts."""
    oriented, swapped = row_major(problem)
    return [
        (tile, arithmetic)
        for family, arithmetics in _by_family(gpu, oriented.transposes, swapped).items()
        for tile in (family.tiles_for(problem, gpu, list(arithmetics)) if suited else arithmetics)
        for arithmetic in arithmetics[tile]
    ]


@cache
def sources(gpu: Gpu) -> tuple[str, ...]:
    """All that default calls can need, most needed first."""
    first = [probe.SOURCE] if gpu.is_probed else []
    return (*first, *sources_of(part_for(gpu), gpu), *elementwise.sources(copier("float32")))


def sources_of(part: Part, gpu: Gpu) -> list[str]:
    found = (
        source
        for offer, layouts in part.items()
        for transposes in layouts
        for source in example(offer, transposes, gpu).sources
    )
    return list(dict.fromkeys(found))


def example(offer: Offer, transposes: str, gpu: Gpu) -> Program:
    """Its sources are those of every size."""
    return program(Shape(512, 512, 512, transposes=transposes).storage.problem, Config(offer[0], 1, offer[1]), gpu)


@cache
def part_for(gpu: Gpu) -> Part:
    """Where f16x3 alone outruns the CUDA cores, their part has the guarded rows of the generation's before it."""
    table = configs.rows("catalogue.csv")
    own = [row for row in table if row["arch"] == gpu.generation]
    if not gpu.favours_bf16x6:
        own = [row for row in own if row["arithmetic"] == "guarded" and gpu.splitting_pays]
        own += [row for row in table if row["arch"] == CUDA_CORES]
    return {(find_tile(row["tile"]), row["arithmetic"]): row["layouts"].split() for row in own}


def as_csv(parts: Mapping[str, Part]) -> str:
    return "arch,tile,arithmetic,layouts\n" + "".join(
        f"{arch},{tile},{arithmetic},{' '.join(layouts)}\n"
        for arch, part in parts.items()
        for (tile, arithmetic), layouts in part.items()
    )


@cache
def _by_family(gpu: Gpu, transposes: str, swapped: bool) -> dict[Family[Any], dict[Any, list[str]]]:
    """Each family that has a row, with the arithmetics of each of its tiles."""
    found: dict[Family[Any], dict[Any, list[str]]] = {family: {} for family in FAMILIES.values()}
    for (tile, arithmetic), layouts in part_for(gpu).items():
        if transposes in layouts:
            family = family_of(tile)
            found[family].setdefault(family.mirrored(tile) if swapped else tile, []).append(arithmetic)
    return {family: arithmetics for family, arithmetics in found.items() if arithmetics}
