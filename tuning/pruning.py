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
from gemm.dispatch.shape import Shape
from gemm.kernels.common.schedule import row_major
from gemm.kernels.families import family_of
from gemm.kernels.gpu import Gpu
from gemm.problem.problem import TRANSPOSES, Problem
from gemm.tuning import workloads

ARCHS = {"sm_90": "H100", "sm_80": "A100", catalogue.CUDA_CORES: "RTX 4090"}  # the GPU that each part is made for
PROBLEMS, LEAST_PROBLEMS = 12_000, 1000
SECONDS = 100  # that a part's kernels may take to compile on one core, helpers aside
ALLOWANCE = 1.3  # times that, in the parts whose kernels need CUTLASS's heavy headers
LEAST_WINS = 3  # of a tile that is considered at all
LEAST_SHARE = 0.1  # of the problems that its family wins, since loading a family costs every program
WORST = 3.0  # a kernel that takes this many times the best one's time counts as none
LENGTH = 0.4  # a problem counts as this power of its time, since the host hides the shortest
SEVERITY = 12.0  # how much more one large loss counts than many small ones


def problems(count: int, seed: int) -> list[Problem]:
    """Each bucket's own, with a row-major result: half by class, and the rest assorted, from tiny to huge."""
    cases = workloads.drawn(count // 2, seed)
    for most, share in ((2**16, 16), (2**22, 8), (2**26, 4), (2**32, 16)):
        cases += workloads.assorted(count // share, seed, most)
    shapes = [case.shape for case in cases]
    for shape in (case.shape for case in cases if case.group == "skinny"):  # programs have far more vectors than chance
        shapes.append(Shape(1, max(shape.m, shape.n), shape.k, transposes=shape.transposes))
    return [row_major(bucket.of(shape.storage.problem).problem())[0] for shape in shapes]


def parts(sample: Sequence[Problem]) -> dict[str, Part]:
    found = {}
    for name, arch in ARCHS.items():
        gpu = typical_gpu(arch)._replace(name="")  # which has no weights of the user's
        gpu = gpu._replace(tensor_rate=0) if name == catalogue.CUDA_CORES else gpu
        pool = _pool(sample, gpu)
        found[name] = _part(sample, pool, np.array([_times(problem, pool, gpu) for problem in sample]), gpu)
    return found


def _pool(sample: Sequence[Problem], gpu: Gpu) -> list[Offer]:
    winners = (candidates.fastest(p, gpu, candidates.candidates(p, gpu, DEFAULT)) for p in sample)
    wins = Counter((config.tile, config.arithmetic) for config in winners)
    families = Counter(family_of(tile) for tile, _ in wins.elements())
    return [
        offer
        for offer, count in wins.most_common()
        if count >= LEAST_WINS and families[family_of(offer[0])] >= LEAST_SHARE * len(sample)
    ]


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


def _part(sample: Sequence[Problem], pool: list[Offer], times: np.ndarray, gpu: Gpu) -> Part:
    layouts, best = np.array([TRANSPOSES.index(problem.transposes) for problem in sample]), times.min(1, keepdims=True)
    losses = best**LENGTH * (np.log(times / best) + SEVERITY * np.log(times / best) ** 2)
    prices = np.array([family_of(tile).compile_seconds for tile, _ in pool])
    names = [catalogue.example(offer, name, gpu).launches[-1].source for name in TRANSPOSES for offer in pool]
    _, first, kernels = np.unique(names, return_index=True, return_inverse=True)
    by_layout = [losses[layouts == layout] for layout in range(len(TRANSPOSES))]
    prices = prices[first % len(pool)] / (1 if gpu.capability == 90 else ALLOWANCE)
    chosen = _select(by_layout, kernels.reshape(len(TRANSPOSES), -1), prices)
    need = np.bincount(np.where(chosen[layouts], times, inf).argmin(1), best[:, 0] ** LENGTH)
    order = np.argsort(-need, kind="stable")
    return {pool[number]: list(compress(TRANSPOSES, chosen[:, number])) for number in order if need[number]}


def _select(losses: list[np.ndarray], kernels: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """Whether each layout keeps each offer. `kernels` has the number of the kernel that it takes, which `prices` go by.

    From all of them, it drops the one that is missed least for its price, until the rest fit.
    """
    kept = np.ones(len(prices), bool)

    def missed(layout: int) -> np.ndarray:
        own = np.where(kept[kernels[layout]], losses[layout], inf)
        first, second = np.partition(own, 1, axis=1)[:, :2].T
        return np.bincount(kernels[layout, own.argmin(1)], second - first, len(prices))

    worth = np.array([missed(layout) for layout in range(len(losses))])
    while prices[kept].sum() > SECONDS:
        kept[dropped := np.where(kept, worth.sum(0) / prices, inf).argmin()] = False
        for layout in np.flatnonzero((kernels == dropped).any(1)):
            worth[layout] = missed(int(layout))
    return np.asarray(kept[kernels])
