"""The tensor-core arithmetic and the guard of gemm/kernels/split, in NumPy, and operands that try to break them.

The tensor core is modelled pessimistically: it aligns 16 products and the accumulator to the largest nominal exponent,
cuts each to 25 bits after the point, adds them, and cuts the sum to 24 bits.
"""

import ml_dtypes
import numpy as np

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


def f16x3(a, b):
    exponents = [np.maximum(np.frexp(abs(x).max(1))[1] - 1, -112) for x in (a, b.T)]
    return _multiply(
        a, b.T, *(2.0 ** (14 - e) for e in exponents), np.float16, planes=2, depth=64, least=-14, units=3.3
    )


def bf16x6(a, b, depth=32):
    """With a depth of 16, as a short sum of one sign is added."""
    units = 1.8 * (a.shape[1] > SHORT)
    lifts = np.full(len(a), 2.0**23), np.full(b.shape[1], 2.0**23)
    return _multiply(a, b.T, *lifts, ml_dtypes.bfloat16, planes=3, depth=depth, least=-126, units=units)


def _multiply(a, b, scale_a, scale_b, dtype, planes, depth, least, units):
    def pieces(x, scale):
        rest = np.pad((x * scale[:, None]).astype(np.float32), ((0, 0), (0, -x.shape[1] % depth)))
        for _ in range(planes):
            piece = rest.astype(dtype).astype(np.float32)
            rest = rest - piece
            yield piece.astype(np.float64)

    def exponent(x, floor):
        return np.where(x == 0, -2000, np.maximum(np.frexp(x)[1] - 1, floor))

    def cut(x, unit_exponent):
        unit = 2.0 ** np.maximum(unit_exponent, -1000)
        return np.trunc(x / unit) * unit

    xs, ys = list(pieces(a, scale_a)), list(pieces(b, scale_b))
    total = np.zeros((len(a), len(b)), np.float32)
    steps, two_terms = xs[0].shape[1] // depth, planes == 2
    for step, start in enumerate(range(0, xs[0].shape[1], depth)):
        partial = np.zeros(total.shape)
        for order in reversed(range(planes)):
            for plane in range(order + 1):
                for k in range(start, start + depth, 16):
                    x, y = xs[plane][:, None, k : k + 16], ys[order - plane][None, :, k : k + 16]
                    top = np.maximum((exponent(x, least) + exponent(y, least)).max(2), exponent(partial, -126))
                    partial = cut(x * y, top[..., None] - 25).sum(2) + cut(partial, top - 25)
                    partial = cut(partial, exponent(partial, -126) - 23)
        if step in (1, steps - 1):
            two_terms = two_terms | (total != 0) & (partial != 0)
        total += partial.astype(np.float32)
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
