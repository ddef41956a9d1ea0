"""Measures this GPU, fits the cost model's weights to it, and judges the fit on other shapes."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import Any

import numpy as np

from gemm.dispatch import candidates, choice, cost
from gemm.dispatch.request import DEFAULT
from gemm.dispatch.shape import Shape
from gemm.kernels.families import AnyConfig, family_of, find_tile
from gemm.kernels.family import Config
from gemm.kernels.gpu import Gpu
from gemm.runtime.device import Device
from gemm.tuning.rig import Rig
from gemm.tuning.search import configs_for, search

SHAPES = 800
PER_FAMILY, SLACK = 14, 2.0
FALLBACKS = 6  # of a family that seldom wins, but serves precision="ieee"
LONGEST = 3000  # microseconds, of a config that is measured though it loses
CONTENDER = 0.35  # in log time: configs this far behind a shape's best count 1/e as much
LEVEL_WEIGHT = 0.3  # of a shape's overall level, beside the differences between its configs, which decide
PRIOR_WEIGHT = 0.02  # of staying near the weights in use, or else the families' first guesses

Sample = dict[str, Any]  # a shape, and [tile, split_k, arithmetic, microseconds] for each config


def configs_to_measure(shape: Shape, gpu: Gpu) -> list[AnyConfig]:
    """Each family's likeliest configs, and a few even where they lose. Also each that has a term with no weight yet."""
    problem, known = shape.storage.problem, cost.weights_for(gpu)
    configs = dict.fromkeys([*candidates.candidates(problem, gpu, DEFAULT), *choice.field(problem, gpu, DEFAULT)])
    ranked = candidates.ranked(problem, gpu, configs, defaultdict(lambda: 1.0, known))
    counts: Counter[object] = Counter()
    chosen = []
    for predicted, config in ranked:
        family = family_of(config.tile)
        counts[family] += 1
        near, anyway = (PER_FAMILY, 3) if family.outruns_cublas else (FALLBACKS, FALLBACKS)
        terms = {name for limit in family.cost(problem, config, gpu).values() for name in limit if limit[name]}
        is_near = predicted < SLACK * ranked[0][0] + 1 and counts[family] <= near
        if is_near or (predicted < LONGEST and (counts[family] <= anyway or terms - known.keys())):
            chosen.append(config)
    return chosen


def measure(shapes: Sequence[Shape], device: Device) -> Iterator[Sample]:
    with device:
        rig = Rig(device)
        for shape in shapes:
            yield _sample(shape, search(rig, shape, configs_to_measure(shape, device.gpu)).times)


def fit(samples: Sequence[Sample], gpu: Gpu) -> dict[str, float]:
    from scipy import sparse
    from scipy.optimize import minimize

    names: dict[str, int] = {}
    cells: dict[str, list[tuple[float, int, int]]] = {}
    measured: list[float] = []
    owners = []
    # precision="ieee" chooses among the CUDA-core configs alone, so they also compete among themselves.
    alone = (sample | {"times": [row for row in sample["times"] if row[2] == "ieee"]} for sample in samples)
    samples = [*samples, *(sample for sample in alone if len(sample["times"]) > 1)]
    for number, sample in enumerate(samples):
        problem = Shape.from_columns(sample["shape"]).storage.problem
        for name, split_k, arithmetic, microseconds in sample["times"]:
            config = Config(find_tile(name), split_k, arithmetic)
            for limit, terms in family_of(config.tile).cost(problem, config, gpu).items():
                cells.setdefault(limit, []).extend(
                    (amount, len(measured), names.setdefault(term, len(names)))
                    for term, amount in terms.items()
                    if amount
                )
            measured.append(np.log(microseconds))
            owners.append(number)
    matrices = {}
    for limit, entries in cells.items():
        amounts, rows, columns = zip(*entries, strict=True)
        matrices[limit] = sparse.csr_array((amounts, (rows, columns)), (len(measured), len(names)))
    serial, target, owner = matrices.pop("serial"), np.array(measured), np.array(owners)
    best = np.full(len(samples), np.inf)
    np.minimum.at(best, owner, target)
    say = np.exp((best[owner] - target) / CONTENDER) + 0.05
    say /= np.bincount(owner, say)[owner] ** 0.5

    known = cost.weights_for(gpu)
    start = np.log([known.get(name, 1.0) for name in names])

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        weights = np.exp(logs)
        limits = [matrix @ weights for matrix in matrices.values()]
        slowest = sum(times**cost.SHARPNESS for times in limits) ** (1 / cost.SHARPNESS)
        total = serial @ weights + slowest
        miss = np.log(total) - target
        apart = miss - (np.bincount(owner, say * miss) / np.bincount(owner, say))[owner]
        slope = 2 * say * (apart + LEVEL_WEIGHT * miss) / total
        gradient = serial.T @ slope
        for matrix, times in zip(matrices.values(), limits, strict=True):
            gradient += matrix.T @ (slope * (times / slowest) ** (cost.SHARPNESS - 1))
        value = say @ (apart**2 + LEVEL_WEIGHT * miss**2) + PRIOR_WEIGHT * (logs - start) @ (logs - start)
        return float(value), gradient * weights + 2 * PRIOR_WEIGHT * (logs - start)

    logs = minimize(loss, start, jac=True, method="L-BFGS-B").x
    return {name: float(f"{np.exp(logs[index]):.3g}") for name, index in sorted(names.items())}


def judge(shapes: Sequence[Shape], device: Device) -> Iterator[Sample]:
    """For each shape, how near the untuned choice and the pruned search come to the exhaustive search's best."""
    with device:
        rig = Rig(device)
        for shape in shapes:
            everything = search(rig, shape, configs_for(shape, device.gpu, exhaustive=True)).times
            start = time.monotonic()
            pruned = search(rig, shape, configs_for(shape, device.gpu, exhaustive=False))
            seconds = time.monotonic() - start
            # The three meet again, so that a lucky timing among hundreds does not set the mark.
            finalists = [pruned.default, pruned.winner, min(everything, key=everything.__getitem__)]
            final = search(rig, shape, list(dict.fromkeys(finalists))).times
            shares = {
                "untuned": min(final.values()) / final[pruned.default],
                "pruned": min(final.values()) / final[pruned.winner],
            }
            yield _sample(shape, everything) | shares | {"seconds": seconds}


def verdict(judged: Sequence[Sample]) -> dict[str, float]:
    untuned, pruned, seconds = ([sample[name] for sample in judged] for name in ("untuned", "pruned", "seconds"))
    return {
        "untuned share of the best speed": geometric_mean(untuned),
        "untuned share, worst shape": min(untuned),
        "pruned share of the best speed": geometric_mean(pruned),
        "pruned seconds, slowest shape": max(seconds),
    }


def as_json(weights: dict[str, float], gpu: Gpu) -> str:
    """With the shipped weight of each term that the samples did not meet."""
    return json.dumps(dict(sorted({**cost.shipped_weights(gpu.generation), **weights}.items())), indent=0) + "\n"


def _sample(shape: Shape, times: dict[AnyConfig, float]) -> Sample:
    rows = [[str(config.tile), config.split_k, config.arithmetic, round(us, 3)] for config, us in times.items()]
    return {"shape": shape.columns, "times": rows}
