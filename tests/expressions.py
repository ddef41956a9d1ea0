"""Random elementwise functions, which run on traced values and on NumPy arrays alike."""

import random

import numpy as np

from gemm import ops

SPECIALS = np.array([0.0, -0.0, 1, -1, 0.5, 2.5, np.inf, -np.inf, np.nan, 1e-40, 3e38], np.float32)

# These round as IEEE says, so any graph of them gives NumPy's very bits.
_EXACT = [
    lambda x, y, z: x + y,
    lambda x, y, z: x - y * z,
    lambda x, y, z: x * 0.3,
    lambda x, y, z: 2 / (abs(x) + 0),
    lambda x, y, z: np.sqrt(x),
    lambda x, y, z: np.maximum(x, y),
    lambda x, y, z: ops.minimum(x, 1.5),
    lambda x, y, z: -(abs(x) ** 2),
    lambda x, y, z: np.floor(x) + np.rint(y),
    lambda x, y, z: np.where(x < y, y, z),
    lambda x, y, z: ops.where((x >= 0) & ~(y == z) | np.isnan(z), x, -1),
    lambda x, y, z: x.astype(np.float16).astype(np.float32),
    lambda x, y, z: (x > y).astype("int32").astype("float32") * z,
    lambda x, y, z: x % y,
    lambda x, y, z: np.sign(x) * ops.relu(y),
]


def drawn(seed, length=12):
    def function(x, y, z):
        rng, values = random.Random(seed), [x, y, z]
        for _ in range(length):
            values.append(rng.choice(_EXACT)(values[-1], *rng.choices(values, k=2)))
        return ops.where(np.isnan(values[-1]), values[4], values[-1]) + values[3]

    return function


def operands(seed, shape=(37, 52)):
    rng = np.random.default_rng(seed)
    arrays = [rng.standard_normal(s, np.float32) * 3 for s in (shape, shape[1:], (shape[0], 1))]
    return [np.where(rng.random(x.shape) < 0.15, rng.choice(SPECIALS, x.shape), x) for x in arrays]
