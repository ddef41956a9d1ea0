"""The check of alpha and beta, which the checked path and a replay both make."""

from math import inf
from numbers import Real

ONE = 1.0  # the default alpha, which is known by its identity and needs no check
FLOAT32_MAX = 3.4028234663852886e38
ROUNDS_TO_ZERO = 2.0**-150


def coefficients(alpha: object, beta: object, has_c: bool) -> tuple[float, float]:
    """What is 0 as a float32 becomes 0, so that its term is not read."""
    if beta is None:
        beta = 1.0 if has_c else 0.0
    if type(alpha) is not float or type(beta) is not float:
        if not (isinstance(alpha, Real) and isinstance(beta, Real)):
            raise TypeError(f"alpha and beta must be real numbers, not {alpha!r} and {beta!r}")
        alpha, beta = float(alpha), float(beta)
    if FLOAT32_MAX < abs(alpha) < inf or FLOAT32_MAX < abs(beta) < inf:
        raise ValueError(f"alpha and beta must fit float32, not {alpha!r} and {beta!r}")
    if beta and not has_c:
        raise ValueError(f"beta is {beta}, but there is no c: pass c=out to add to what out holds")
    return 0.0 if abs(alpha) <= ROUNDS_TO_ZERO else alpha, 0.0 if abs(beta) <= ROUNDS_TO_ZERO else beta
