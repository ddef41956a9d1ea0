"""Measures this GPU, fits the cost model's weights to it, and judges the fit on other shapes."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from statistics import geometric_mean
from typing import Any

import numpy as np

from gemm import cost, dispatch
from gemm.dispatch import Request
from gemm.families import Config, family_of, find_tile
from gemm.hardware import Gpu
from gemm.runtime.device import Device
from gemm.shape import Shape
from gemm.tile import Tile
from gemm.tuning.rig import Rig
from gemm.tuning.search import configs_for, search

PER_FAMILY, SLACK = 14, 2.0
CONTENDER = 0.35  # in log time: configs this far behind a shape's best count 1/e as much
LEVEL_WEIGHT = 0.3  # of a shape's overall level, beside the differences between its configs, which decide
PRIOR_WEIGHT = 0.02  # of staying near the families' first guesses

Sample = dict[str, Any]  # a shape, and [tile, split_k, arithmetic, microseconds] for each config


def configs_to_measure(shape: Shape, gpu: Gpu) -> list[Config]:
    """Each family's likeliest configs, and a few SIMT ones even where they lose, for precision="ieee"."""
    ranked = dispatch.ranked(shape.storage.problem, gpu, Request())
    counts: Counter[type] = Counter()
    chosen = []
    for predicted, config in ranked:
        family = type(config.tile)
        counts[family] += 1
        near = predicted < SLACK * ranked[0][0] + 1 and counts[family] <= (6 if family is Tile else PER_FAMILY)
        if near or (counts[family] <= (6 if family is Tile else 3) and predicted < 3000):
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
        problem = Shape(**sample["shape"]).storage.problem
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
        value = say @ (apart**2 + LEVEL_WEIGHT * miss**2) + PRIOR_WEIGHT * logs @ logs
        return float(value), gradient * weights + 2 * PRIOR_WEIGHT * logs

    logs = minimize(loss, np.zeros(len(names)), jac=True, method="L-BFGS-B").x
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


def as_json(weights: dict[str, float]) -> str:
    return json.dumps(weights, indent=0) + "\n"


def _sample(shape: Shape, times: dict[Config, float]) -> Sample:
    rows = [[str(config.tile), config.split_k, config.precision, round(us, 3)] for config, us in times.items()]
    return {"shape": asdict(shape), "times": rows}
