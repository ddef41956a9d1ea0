import numpy as np
from support import H100

from gemm.dispatch import cost
from gemm.kernels.families import family_of
from gemm.tuning import calibration, workloads


def test_the_fit_recovers_a_gpu_that_follows_the_model():
    truth = {name: 1.5 if "launch" in name else 0.8 for name in cost.weights_for(H100)}
    samples, costs = [], []
    for shape in (case.shape for case in workloads.drawn(60, 0)):
        own = {
            c: family_of(c.tile).cost(shape.storage.problem, c, H100)
            for c in calibration.configs_to_measure(shape, H100)
        }
        samples.append(
            calibration._sample(shape, {config: cost.microseconds(terms, truth) for config, terms in own.items()})
        )
        costs += own.values()
    weights = calibration.fit(samples, H100)
    misses = [cost.microseconds(terms, weights) / cost.microseconds(terms, truth) - 1 for terms in costs]
    assert np.median(np.abs(misses)) < 0.02
