"""The product in NumPy and float64: what the tests compare with, and what a machine without a GPU runs."""

from typing import Any

import numpy as np

UNIT = 2.0**-24  # float32's largest relative rounding error


def product(
    a: np.ndarray, b: np.ndarray, c: np.ndarray | None = None, alpha: float = 1.0, beta: float = 0.0
) -> np.ndarray:
    """alpha * a @ b + beta * c in float64. A term whose factor is 0 is not read."""
    alpha, beta = float(np.float32(alpha)), float(np.float32(beta))
    if not alpha or not a.shape[-1]:
        a, b, alpha = a[..., :0], b[:0] if b.ndim == 1 else b[..., :0, :], 0.0
    with np.errstate(all="ignore"):
        result = alpha * np.matmul(_widened(a), _widened(b))
        return np.asarray(result + beta * _widened(c) if beta and c is not None else result)


def relative_error(result: np.ndarray, exact: np.ndarray) -> float:
    """In the Frobenius norm."""
    return float(np.linalg.norm(result - exact) / (np.linalg.norm(exact) or 1.0))


def unbroadcast(x: np.ndarray) -> np.ndarray:
    """A view with length 1 on every axis that only repeats."""
    return x[(*(slice(None) if stride else slice(1) for stride in x.strides), ...)]


def compact(x: np.ndarray) -> np.ndarray:
    """The distinct elements in one block of memory: a view where they already are, else a copy in the same order."""
    if x.flags.c_contiguous:
        return x
    x = unbroadcast(x)
    return x if x.transpose(np.argsort(x.strides).tolist()).flags.f_contiguous else x.copy(order="K")


def _widened(x: np.ndarray) -> np.ndarray:
    return np.broadcast_to(unbroadcast(x).astype(np.float64), x.shape)


def error_over_bound(
    result: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray | None = None, alpha: float = 1.0, beta: float = 0.0
) -> float:
    """The worst element's error as a share of the contract's first point."""
    bound = (a.shape[-1] + 4) * UNIT * product(abs(a), abs(b), None if c is None else abs(c), abs(alpha), abs(beta))
    return float(np.max(abs(result - product(a, b, c, alpha, beta)) / (bound + 2.0**-149), initial=0.0))


def drift(result: Any, exact: Any) -> float:
    """The slope of the error on the exact result, in units of 2^-24. It takes PyTorch's tensors too."""
    return float(((result - exact) * exact).sum() / (exact * exact).sum()) / UNIT
