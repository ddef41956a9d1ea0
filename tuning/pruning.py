"""Makes the catalogue: the kernels that, by the cost model, lose least time for what they take to compile."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from math import inf

import numpy as np

from gemm.dispatch import bucket, candidates, catalogue
from gemm.dispatch.candidates import Offer
from gemm.dispatch.catalogue import Part
from gemm.dispatch.gpus import typical_gpu
from gemm.dispatch.request import DEFAULT
from gemm.kernels.common.schedule import row_major
from gemm.kernels.families import family_of
from gemm.kernels.gpu import Gpu
from gemm.problem.problem import TRANSPOSES, Problem
from gemm.tuning import workloads

ARCHS = {"sm_90": "sm_90", catalogue.OTHER: "sm_80"}  # each part of the table, and the GPU that it is made for
PROBLEMS = 12_000
SECONDS = 150  # that a part's kernels may take to compile on one core, helpers aside
LEAST_WINS = 3  # of a tile that is considered at all
WORST = 3.0  # a kernel that takes this many times the best one's time counts as none
LENGTH = 0.4  # a problem counts as this power of its time, since the host hides the shortest
SEVERITY = 4.0  # how much more one large loss counts than many small ones


def problems(count: int, seed: int) -> list[Problem]:
    """Each bucket's own, with a row-major result: half by class, and the rest assorted, from tiny to huge."""
    cases = workloads.drawn(count // 2, seed)
    for most, share in ((2**16, 16), (2**22, 8), (2**26, 4), (2**32, 16)):
        cases += workloads.assorted(count // share, seed, most)
    return [row_major(bucket.of(case.shape.storage.problem).problem())[0] for case in cases]


def parts(sample: Sequence[Problem]) -> dict[str, Part]:
    found = {}
    for name, arch in ARCHS.items():
        gpu = typical_gpu(arch)
        pool = _pool(sample, gpu)
        found[name] = _part(sample, pool, np.array([_times(problem, pool, gpu) for problem in sample]))
    return found


def _pool(sample: Sequence[Problem], gpu: Gpu) -> list[Offer]:
    winners = (candidates.fastest(p, gpu, candidates.candidates(p, gpu, DEFAULT)) for p in sample)
    wins = Counter((config.tile, config.arithmetic) for config in winners)
    return [offer for offer, count in wins.most_common() if count >= LEAST_WINS]


def _times(problem: Problem, pool: list[Offer], gpu: Gpu) -> list[float]:
    """Microseconds of each offer, up to WORST times the best one's."""
    suited = [offer for offer in pool if family_of(offer[0]).tiles_for(problem, gpu, offer[:1])]
    times, best = dict.fromkeys(pool, inf), inf
    for config in candidates.configs_of(problem, gpu, suited):
        if family_of(config.tile).floor(problem, config, gpu) < WORST * best:
            offer = config.tile, config.arithmetic
            times[offer] = min(times[offer], candidates.predict(problem, config, gpu))
            best = min(best, times[offer])
    return [min(time, WORST * best) for time in times.values()]


def _part(sample: Sequence[Problem], pool: list[Offer], times: np.ndarray) -> Part:
    layouts, best = np.array([TRANSPOSES.index(problem.transposes) for problem in sample]), times.min(1, keepdims=True)
    losses = best**LENGTH * (np.log(times / best) + SEVERITY * np.log(times / best) ** 2)
    prices = np.array([family_of(tile).compile_seconds for tile, _ in pool])
    chosen = _select([losses[layouts == layout] for layout in range(len(TRANSPOSES))], prices)
    wins = Counter(np.where(chosen[layouts], times, inf).argmin(1).tolist())
    return {pool[number]: list(compress(TRANSPOSES, chosen[:, number])) for number, _ in wins.most_common()}


def _select(losses: list[np.ndarray], prices: np.ndarray) -> np.ndarray:
    """By layout and offer. From all of them, drops the kernel that is missed least for its price, until they fit."""
    chosen = np.ones((len(losses), len(prices)), bool)

    def missed(layout: int) -> np.ndarray:
        own = np.where(chosen[layout], losses[layout], inf)
        first, second = np.partition(own, 1, axis=1)[:, :2].T
        return np.where(chosen[layout], np.bincount(own.argmin(1), second - first, len(prices)) / prices, inf)

    worth = np.array([missed(layout) for layout in range(len(losses))])
    while (chosen * prices).sum() > SECONDS:
        layout, number = np.unravel_index(worth.argmin(), worth.shape)
        chosen[layout, number] = False
        worth[layout] = missed(int(layout))
    return chosen
