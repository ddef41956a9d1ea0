"""The tensor-core arithmetic and the guard of gemm/kernels/split, in NumPy, and operands that try to break them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gemm.kernels.split.adder import ADDERS, Adder
from gemm.problem.dtypes import numpy_dtype

SHORT = 128
SAMPLE, BLOCK, BINADES = 256, 32, (5, 8, 11, 14)


def guard_allows(a, b):
    """`a` is m x k and `b` is k x n."""
    k = a.shape[1]
    if k < SAMPLE:
        return False
    (misses_a, wide_a, signs_a), (misses_b, wide_b, signs_b) = _evidence(a), _evidence(b.T)
    dense = any(
        SAMPLE - misses_a[i] - misses_b[j] >= 2 ** max(3, wa + wb - 13)
        for i, wa in enumerate(BINADES)
        for j, wb in enumerate(BINADES)
    )
    return dense and not (wide_a and wide_b) and signs_a * signs_b <= 256 * 256 / 4


def sampled(k):
    return np.concatenate([np.arange(32) + i * (k // 32) // 8 * 32 for i in range(8)])


def _evidence(rows):
    top, sample = abs(rows).max(1), rows[:, sampled(rows.shape[1])]
    scalable = (top == 0) | ((top >= 2.0**-112) & np.isfinite(top))
    misses = [np.where(scalable, (abs(sample) < top[:, None] * 2.0**-w).sum(1), SAMPLE).max() for w in BINADES]
    wide = ((top > 2**11) & (top < 2**25) & (sample == np.trunc(sample)).all(1)).any()
    with np.errstate(invalid="ignore"):
        signs = np.sign(np.nan_to_num(sample)) * (abs(sample) >= top[:, None] * 2.0 ** -BINADES[-1])
    blocks = np.split(signs, range(BLOCK, len(rows), BLOCK))
    return misses, wide, max(256 * abs(x.sum(1)).sum() // max(abs(x).sum(), 1) for x in blocks)


class Kernel(NamedTuple):
    """A family's order of summation, on an adder."""

    family: str
    adder: Adder

    def f16x3(self, a, b):
        exponents = [np.maximum(np.frexp(abs(x).max(1))[1] - 1, -112) for x in (a, b.T)]
        depth, units = (64, 3.3) if self.family == "tensor" else (32, 2.5)
        return _multiply(a, b.T, *(2.0 ** (14 - e) for e in exponents), "float16", depth, units, self._chained)

    def bf16x6(self, a, b):
        lifts = np.full(len(a), 2.0**23), np.full(b.shape[1], 2.0**23)
        if self.family == "tensor":
            return _multiply(a, b.T, *lifts, "bfloat16", 32, 1.8 * (a.shape[1] > SHORT), self._chained)
        both_signs = np.signbit(a).any() and not np.signbit(a).all()  # the kernel asks this of each warp's step
        symmetric = self.family == "mma" and np.array_equal(a, b.T)
        run = 8 if a.shape[1] < SAMPLE and (symmetric or not both_signs) else 16
        result = _multiply(a, b.T, *lifts, "bfloat16", 32, 0, partial(self._apart, run))
        last = (a.shape[1] - 1) // 32 * 32
        rows, cols = ((x[:, last : last + 2] != 0).sum(1) == 2 for x in (a, b.T))
        moved = (a.shape[1] >= SAMPLE) & np.outer(rows, cols) & (result.view(np.int32) & 7 == 7)
        return (result.view(np.int32) + moved).view(np.float32)

    def _chained(self, x, y, dtype):
        total = np.zeros(())
        for order in reversed(range(len(x))):
            for plane in range(order + 1):
                total = self.adder.add(total, x[plane], y[order - plane], dtype)
        return total.astype(np.float32)

    def _apart(self, run, x, y, dtype):
        """ampere/step.cuh's bf16x6. Only its presplit form has all the lesser products in one chain."""

        def chain(pairs, total=0.0, part=slice(None)):
            for p, q in pairs:
                total = self.adder.add(np.asarray(total, float), x[p][..., part], y[q][..., part], dtype)
            return total.astype(np.float32)

        if self.family == "mma presplit":
            low = chain([(0, 2), (2, 0), (0, 1), (1, 0), (1, 1)])
        else:
            low = chain([(1, 1)], chain([(0, 2), (0, 1)]) + chain([(2, 0), (1, 0)]))
        return sum((chain([(0, 0)], part=slice(k, k + run)) for k in range(0, 32, run)), low)


KERNELS = {"tensor on Hopper": Kernel("tensor", ADDERS["Hopper"])} | {
    f"{family} on {name}": Kernel(family, adder) for family in ("mma", "mma presplit") for name, adder in ADDERS.items()
}


def _multiply(a, b, scale_a, scale_b, dtype, depth, units, step_sum):
    planes = 2 if dtype == "float16" else 3

    def pieces(x, scale):
        """As [plane][step][row][k]."""
        rest = np.pad((x * scale[:, None]).astype(np.float32), ((0, 0), (0, -x.shape[1] % depth)))
        for _ in range(planes):
            piece = rest.astype(numpy_dtype(dtype)).astype(np.float32)
            rest = rest - piece
            yield piece.astype(np.float64).reshape(len(x), -1, depth).swapaxes(0, 1)

    sums = step_sum([x[:, :, None] for x in pieces(a, scale_a)], [y[:, None] for y in pieces(b, scale_b)], dtype)
    total, steps, two_terms = np.zeros((len(a), len(b)), np.float32), len(sums), planes == 2
    for step, term in enumerate(sums):
        if step in (1, steps - 1):
            two_terms = two_terms | (total != 0) & (term != 0)
        total += term
    share = units * 2.0**-24 * (1 + 0.5 / steps * (steps > 1))
    total = np.where(two_terms & (total.view(np.int32) & 1 == 1), np.float32(total * np.float64(1 + share)), total)
    return (total / scale_b / scale_a[:, None]).astype(np.float32)


def nasty(seed, rows=4):
    """Operands at the guard's edge: each row's largest value meets zeros, few large values overlap, and the rest sit
    where float16 loses most."""
    rng = np.random.default_rng(seed)
    k = int(rng.choice([256, 288, 512, 1000]))
    levels = rng.choice(BINADES, 2)
    spots = rng.permutation(sampled(k))
    overlap = min(int(2 ** max(3, levels.sum() - 13) * rng.choice([0, 0.25, 1, 1, 2])), SAMPLE - 2)
    cut = int(rng.integers(1, SAMPLE - overlap))
    operands, shared_signs = [], rng.choice([-1, 1], k)  # which leave every product positive, unseen by the guard
    for level, own, peak, other_peak in zip(
        levels, (spots[: cut + overlap], spots[cut:]), spots[[0, -1]], spots[[-1, 0]], strict=True
    ):
        worst_bits = rng.choice(
            [1 + 2.0**-11 - 2.0**-23, 1 + 2.0**-11 + 2.0**-23, 2 - 2.0**-23, rng.uniform(1, 2)], (rows, k)
        )
        x = worst_bits * 2.0 ** -rng.choice([rng.integers(15, 45), 39, 40], (rows, k))
        x[:, own] = worst_bits[:, own] * 2.0**-level
        x[:, peak], x[:, other_peak] = 1, 0
        signs = rng.choice([-1, 1], x.shape) if rng.random() < 0.3 else shared_signs
        operands.append((x * signs * 2.0 ** rng.integers(-40, 40, (rows, 1))).astype(np.float32))
    return operands[0], operands[1].T


def nasty_integers(seed, rows=4):
    """Dense integers with |A||B| under 2^23, and a few that need both float16 pieces."""
    rng = np.random.default_rng(seed)
    k = int(rng.choice([256, 512]))
    a, b = (rng.integers(1, rng.choice([3, 20, 60]), (rows, k)) * rng.choice([-1, 1], (rows, k)) for _ in range(2))
    spot = rng.integers(k - 1)
    a[:, spot], b[:, spot] = rng.choice([2047, 2049, 2051, 2731], 2)
    if rng.random() < 0.5:
        a[:, spot + 1], b[:, spot + 1] = 2 ** int(rng.integers(12, 16)) + 1, 0
    return a.astype(np.float32), b.T.astype(np.float32)
