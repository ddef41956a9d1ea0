"""Which of a framework's products are worth taking from it."""

from gemm.kernels.families import AnyConfig, family_of

LEAST_FLOPS = 2**28  # cuBLAS ends a shorter product in about the time that the host takes to launch it
CUBLAS_SIDE = 32  # it spends as long on a shorter m, n or k


def cannot_gain(batch: int, m: int, n: int, k: int) -> bool:
    """It comes before any other work on a call, so it takes sizes alone."""
    side = CUBLAS_SIDE
    if (m == 1 or n == 1) and m * n * k > side * side:  # cuBLAS multiplies a vector as fast as it reads the matrix
        return True
    return 2 * batch * (m if m > side else side) * (n if n > side else side) * (k if k > side else side) < LEAST_FLOPS


def gains(config: AnyConfig) -> bool:
    return family_of(config.tile).outruns_cublas
