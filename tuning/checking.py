"""The tests by which `gemm run`, `gemm bench` and the tuner call a result wrong."""

from math import sqrt

PEER_FACTOR, PEER_FLOOR = 4.0, 1e-5
PROGRAM_TOLERANCE = 1e-4  # of a whole program's distance from the framework's own result, over its norm


def is_right(error: float, depth: float, peer_error: float | None = None) -> bool:
    """For a relative error in the Frobenius norm, of sums of `depth` random terms. NaN is wrong.

    The error of another library on the same data tells more than the depth: it shows how well the sums are conditioned.
    """
    allowed = 2**-22 * (4 + sqrt(depth))
    return error <= (allowed if peer_error is None else max(min(allowed, PEER_FLOOR), PEER_FACTOR * peer_error))
