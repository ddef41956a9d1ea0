"""The cost model: families count what a config does, and fitted weights turn the counts into microseconds."""

import json
from collections.abc import Mapping
from functools import cache

from gemm import configs
from gemm.kernels.family import Cost

SHARPNESS = 4  # how nearly the slowest of several limits alone decides the time

Weights = Mapping[str, float]


@cache
def fitted_weights() -> Weights:
    weights: Weights = json.loads((configs.FOLDER / "costs.json").read_text(encoding="utf-8"))
    return weights


def microseconds(cost: Cost, weights: Weights) -> float:
    try:
        times = {
            limit: sum([amount * weights[name] for name, amount in terms.items() if amount])
            for limit, terms in cost.items()
        }
    except KeyError as name:
        raise LookupError(f"{name} has no cost weight: run `gemm calibrate --output configs/costs.json`") from None
    serial = times.pop("serial")
    return serial + float(sum([time**SHARPNESS for time in times.values()]) ** (1 / SHARPNESS))
