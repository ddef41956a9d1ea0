"""The sums that tell one adder from another, and the kernel that tries them on a GPU."""

from functools import cache

import numpy as np

from gemm.kernels.common.source import constants
from gemm.kernels.split.adder import ADDERS, DEPTH, Adder
from gemm.problem.dtypes import numpy_dtype

NAME, FINDINGS, THREADS = "gemm_probe_adder", "findings", 512  # the kernel, and the array that it writes
DTYPES = ("bfloat16", "float16")

# A total, and products by their place in k.
_SUMS: list[tuple[float, dict[int, float]]] = [
    *((0, {0: 1, 1: -1, 2: 2.0**-bits}) for bits in range(23, 27)),  # the bits that are kept
    *((0, {0: 1, 1: -1, place: 2.0**-27}) for place in (7, 8, 15)),  # where a block ends
    *((2.0**-bits, {0: 1.0, 1: -1.0}) for bits in (24, 25, 26)),  # the total is cut as a product is
    *((0, {0: sign, 1: sign * 3 * 2.0**-24}) for sign in (1.0, -1.0)),  # so is the sum, toward zero
    (1, dict.fromkeys(range(DEPTH), 2.0**-24)),  # but only once a block
]
TRIAL = np.dtype([("x", "<u2", DEPTH), ("y", "<u2", DEPTH), ("total", "<f4"), ("is_f16", "<i4")])
COUNT = len(DTYPES) * (len(_SUMS) + 1)

SOURCE = f"""{constants(kTrials=COUNT)}#include "ampere/probe.cuh"
static_assert(sizeof(gemm::Trial) == {TRIAL.itemsize});
__device__ gemm::Findings {FINDINGS};
extern "C" __global__ void __launch_bounds__({THREADS})
{NAME}(const __grid_constant__ gemm::Trials trials) {{ gemm::probe(trials, {FINDINGS}); }}
"""


@cache
def trials() -> np.ndarray:
    """The kernel's argument. Each dtype's last trial has a subnormal float16 value, which must not be flushed."""
    found = np.zeros((len(DTYPES), len(_SUMS) + 1), TRIAL)
    x, y = np.zeros((2, found.shape[1], DEPTH))
    for number, (total, products) in enumerate(_SUMS):
        found["total"][:, number] = total
        for place, product in products.items():
            x[number, place], y[number, place] = product * 2.0**14, 2.0**-14
    x[-1, 0], y[-1, 0] = 2.0**-24, 1
    for is_f16, dtype in enumerate(DTYPES):
        found["is_f16"][is_f16] = is_f16
        found["x"][is_f16], found["y"][is_f16] = (z.astype(numpy_dtype(dtype)).view("<u2") for z in (x, y))
    return found


def sums_by(adder: Adder, given: np.ndarray) -> np.ndarray:
    def of(rows: np.ndarray, dtype: str) -> np.ndarray:
        x, y = (rows[name].copy().view(numpy_dtype(dtype)).astype(float) for name in "xy")
        return adder.add(rows["total"].astype(float), x, y, dtype)

    return np.concatenate(list(map(of, given.reshape(len(DTYPES), -1), DTYPES)))


def adder_of(sums: np.ndarray) -> str | None:
    """The name of the model that gives these sums for the trials."""
    given = trials()
    return next((name for name, adder in ADDERS.items() if np.array_equal(sums, sums_by(adder, given))), None)
