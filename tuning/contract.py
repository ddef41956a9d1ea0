"""The float32 contract of docs/accuracy.md, point by point, as `gemm check` tries it on the GPU at hand."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from gemm.api.matmul import matmul
from gemm.dispatch import candidates
from gemm.dispatch.request import DEFAULT, Request
from gemm.dispatch.shape import Shape
from gemm.kernels.families import AnyConfig
from gemm.kernels.gpu import Gpu
from gemm.problem import reference
from gemm.problem.problem import Problem

M, N, K = 389, 323, 1000
PEER = "128x128x8_32x64x8_2"  # one chain of multiply-adds, as cuBLAS has
REACHING = [Shape(4096, 4096, 4096), Shape(4096, 64, 128), Shape(16, 16, 4096)]  # between them, every kind of kernel

Multiply = Callable[..., np.ndarray]


def kernels(gpu: Gpu) -> list[AnyConfig]:
    """One for each way of summing that this GPU may get."""
    requests = [DEFAULT, Request("ieee")] + [Request("bf16x6")] * bool(gpu.tensor_rate)
    found: dict[object, AnyConfig] = {}
    for request in requests:
        for problem in (shape.storage.problem for shape in REACHING):
            config = candidates.fastest(problem, gpu, candidates.candidates(problem, gpu, request))
            kind = type(config.tile), config.arithmetic, getattr(config.tile, "presplit", False)
            found.setdefault(kind, config._replace(split_k=1))
    return list(found.values())


def sample_problem() -> Problem:
    return Shape(M, N, K).storage.problem


def failures(config: AnyConfig) -> list[str]:
    """The points that the kernel breaks."""
    with np.errstate(all="ignore"):
        return [name for name, holds in POINTS.items() if not holds(partial(matmul, tile=str(config)))]


def is_batch_invariant() -> bool:
    """Point 9, across the tiles that few rows and many get."""
    a, b = _normal(M, K), _normal(K, N)
    a[-1, 0] = np.inf
    whole = matmul(a, b, batch_invariant=True)
    return all(np.array_equal(matmul(a[1 : 1 + m], b, batch_invariant=True), whole[1 : 1 + m]) for m in (1, 40))


def _normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


@cache
def _kinds_of_data() -> list[tuple[np.ndarray, np.ndarray]]:
    """Zero-mean, ReLU, uniform and log-normal."""
    a, b, rng = _normal(M, K), _normal(K, N), np.random.default_rng(0)
    uniform = rng.random(a.shape, np.float32), rng.random(b.shape, np.float32)
    return [(a, b), (a.clip(0), b), uniform, (np.exp(a), np.exp(b))]


def _bound(multiply: Multiply) -> bool:
    a, b, c, spread = _normal(M, K), _normal(K, N), _normal(M, N), np.exp2(5 * _normal(K))
    return all(
        reference.error_over_bound(multiply(x, y, c=c, alpha=0.5, beta=-2.0), x, y, c, 0.5, -2.0) <= 1
        for x, y in [*_kinds_of_data(), (a * spread, b / spread[:, None]), (a * 2.0**-126, b * 2.0**120)]
    )


def _error(multiply: Multiply) -> bool:
    def is_near(a: np.ndarray, b: np.ndarray) -> bool:
        exact = reference.product(a, b)
        ours, peers = (reference.relative_error(x, exact) for x in (multiply(a, b), matmul(a, b, tile=PEER)))
        return ours <= max(1.25 * peers, 4 * reference.UNIT)

    return all(is_near(a, b) for a, b in _kinds_of_data())


def _exactness(multiply: Multiply) -> bool:
    values, order = _normal(M, K) * np.exp2(20 * _normal(M, K, seed=1)), np.random.default_rng(0).permutation(K)[:N]
    a, b = np.rint(40 * _normal(M, K)), np.rint(40 * _normal(K, N))
    copies = multiply(values, np.eye(K, dtype=np.float32)[:, order].copy())
    return np.array_equal(copies, values[:, order]) and np.array_equal(multiply(a, b), reference.product(a, b))


def _special_values(multiply: Multiply) -> bool:
    a, b = _normal(M, K), _normal(K, N)
    a[1, 5], a[2, 6], a[3], b[5, 7], b[:, 8] = np.inf, np.nan, 0, 0, 2.0**100
    a[3, 0] = 2.0**-140
    result, exact = multiply(a, b), np.einsum("mk,kn->mn", a, b, dtype=float)
    special = ~np.isfinite(exact)
    alike = np.array_equal(result[special], exact[special], equal_nan=True) and np.isfinite(result[~special]).all()
    return bool(alike and result[3, 8] == 2.0**-40)


def _unread_operands(multiply: Multiply) -> bool:
    a, b, c = _normal(M, K), _normal(K, N), _normal(M, N)
    without_c = np.array_equal(multiply(a, b, c=c * np.nan, beta=0.0), multiply(a, b))
    return without_c and np.array_equal(multiply(a * np.nan, b, c=c, alpha=0.0, beta=2.0), 2 * c)


def _same_bits(multiply: Multiply) -> bool:
    return all(np.array_equal(multiply(a, b), multiply(a, b)) for a, b in _kinds_of_data())


def _no_drift(multiply: Multiply) -> bool:
    return all(abs(reference.drift(multiply(a, b), reference.product(a, b))) <= 0.35 for a, b in _kinds_of_data())


def _symmetry(multiply: Multiply) -> bool:
    a = _normal(M, K)
    return np.array_equal(result := multiply(a, a.T.copy()), result.T)


POINTS: dict[str, Callable[[Multiply], bool]] = {
    "1 bound": _bound,
    "2 error": _error,
    "3 exactness": _exactness,
    "4 special values": _special_values,
    "5 unread operands": _unread_operands,
    "6 same bits": _same_bits,
    "7 no drift": _no_drift,
    "8 symmetry": _symmetry,
}
