"""The cost model: families count what a config does, and fitted weights turn the counts into microseconds."""

import json
from collections.abc import Mapping
from functools import cache

from gemm import configs
from gemm.base import memo
from gemm.dispatch import measured
from gemm.kernels.family import Cost
from gemm.kernels.gpu import Gpu

SHARPNESS = 4  # how nearly the slowest of several limits alone decides the time

Weights = Mapping[str, float]

_by_gpu = memo.shared()


@cache
def shipped_weights(generation: str) -> Weights:
    weights: Weights = json.loads((configs.FOLDER / f"costs-{generation}.json").read_text(encoding="utf-8"))
    return weights


def weights_for(gpu: Gpu) -> Weights:
    """The user's own, or else its generation's. Those of sm_80 also serve for its family's tiles on later GPUs."""
    if (found := _by_gpu.get(gpu)) is None:
        found = {**shipped_weights("sm_80"), **shipped_weights(gpu.generation), **measured.read(gpu.name, "costs")}
        memo.remember(_by_gpu, gpu, found)
    return found


def microseconds(cost: Cost, weights: Weights) -> float:
    try:
        times = {
            limit: sum([amount * weights[name] for name, amount in terms.items() if amount])
            for limit, terms in cost.items()
        }
    except KeyError as name:
        raise LookupError(f"{name} has no cost weight: run `gemm calibrate`") from None
    serial = times.pop("serial")
    return serial + float(sum([time**SHARPNESS for time in times.values()]) ** (1 / SHARPNESS))
