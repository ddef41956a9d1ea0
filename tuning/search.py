"""Which configs to try for one shape, and which of them wins."""

import statistics
import time
from collections import Counter
from typing import NamedTuple

from gemm.dispatch import candidates, choice, tuned
from gemm.dispatch.request import Request
from gemm.dispatch.shape import Shape
from gemm.kernels.families import FAMILIES, AnyConfig, family_of
from gemm.kernels.gpu import Gpu
from gemm.runtime import compiling
from gemm.tuning.rig import Rig

PRUNED_COUNT, PRUNED_PER_TILE, PRUNED_SLACK = 16, 3, 1.6
FURTHER_SPLITS = (2, 3, 4, 8)
HOPELESS, ROUGH = 2.0, 300.0  # a first run over twice the best, by more microseconds than its noise, ends a config
CLOSE, FINALISTS, FINAL_ROUNDS, LEAST_GAIN = 1.05, 4, 3, 0.01


class Outcome(NamedTuple):
    winner: AnyConfig
    default: AnyConfig
    times: dict[AnyConfig, float]  # microseconds, of every config that was right
    complete: bool


def configs_for(shape: Shape, gpu: Gpu, exhaustive: bool, request: Request | None = None) -> list[AnyConfig]:
    """The untuned choice, then the rest by predicted time. The user's own tiles are never pruned."""
    problem, request = shape.storage.problem, request or shape.request
    ranked = candidates.ranked(problem, gpu, candidates.candidates(problem, gpu, request))
    found = [config for _, config in ranked]
    further = [tile for family in FAMILIES.values() for tile in family.tiles_to_tune(exhaustive, gpu)]
    further = [tile for tile in further if family_of(tile).sums_alike or not request.batch_invariant]
    if exhaustive:
        further += [config.tile for config in found]
    else:
        counts: Counter[object] = Counter()
        found = []
        for predicted, config in ranked:
            counts[config.tile] += 1
            if (
                predicted <= PRUNED_SLACK * ranked[0][0]
                and counts[config.tile] <= PRUNED_PER_TILE
                and len(found) < PRUNED_COUNT
            ):
                found.append(config)
    splits = [split for split in FURTHER_SPLITS if exhaustive and 32 * split <= problem.k]
    for tile in dict.fromkeys(further) if request.tile is None else [request.tile]:
        for split_k in [request.split_k] if request.split_k else [None, *splits]:
            found += candidates.valid_configs(problem, gpu, request._replace(tile=tile, split_k=split_k))
    default = choice.untuned(problem, gpu, request).config
    rest = [
        config
        for config in dict.fromkeys(found)
        if config != default
        and choice.may_replace(config, problem, gpu, request)
        and candidates.program(problem, config, gpu).workspace_size <= choice.MAX_WORKSPACE
    ]
    return [default, *sorted(rest, key=lambda config: candidates.predict(problem, config, gpu))]


def sources_for(shape: Shape, gpu: Gpu, configs: list[AnyConfig]) -> list[str]:
    return [source for config in configs for source in candidates.program(shape.storage.problem, config, gpu).sources]


def search(rig: Rig, shape: Shape, configs: list[AnyConfig], deadline: float = float("inf")) -> Outcome:
    """The first config is the default. Past the deadline, on time.monotonic's clock, no further one is begun."""
    gpu = rig.device.gpu
    for _ in compiling.compile_all(compiling.missing(sources_for(shape, gpu, configs), gpu.target), gpu.target):
        if time.monotonic() > deadline:
            break
    rig.load(shape.storage)

    def timed(config: AnyConfig, hopeless: float = float("inf")) -> float | None:
        if (microseconds := rig.microseconds(config, hopeless)) is None:
            tuned.skip(f"{config} on {shape}", "its result is wrong; please report this")
        return microseconds

    times: dict[AnyConfig, float] = {}
    complete = True
    for config in configs:
        if not (complete := not times or time.monotonic() < deadline):
            break
        if (microseconds := timed(config, HOPELESS * min(times.values(), default=float("inf")) + ROUGH)) is not None:
            times[config] = microseconds
    if not times:
        raise RuntimeError(f"no kernel gave a right result for {shape}")

    default, best = next(iter(times)), min(times.values())
    close = [config for config in sorted(times, key=times.__getitem__)[:FINALISTS] if times[config] <= CLOSE * best]
    again: dict[AnyConfig, list[float]] = {config: [] for config in (default, *close)}
    for _ in range(FINAL_ROUNDS if len(again) > 1 else 0):  # in turns, so that a drifting clock slows all alike
        for config, samples in again.items():
            samples.append(timed(config) or float("inf"))
    times |= {config: statistics.median(samples) for config, samples in again.items() if samples}
    return Outcome(winner_of(default, again), default, times, complete)


def winner_of(default: AnyConfig, samples: dict[AnyConfig, list[float]]) -> AnyConfig:
    """The fastest, if it beats the default by more than either's spread."""
    if len(samples) == 1:
        return default
    medians = {config: statistics.median(times) for config, times in samples.items()}
    fastest = min(medians, key=medians.__getitem__)
    noise = max(
        LEAST_GAIN * medians[default], *(max(samples[config]) - min(samples[config]) for config in (default, fastest))
    )
    return fastest if medians[default] - medians[fastest] > noise else default
