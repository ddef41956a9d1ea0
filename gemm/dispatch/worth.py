"""Which of a framework's products are worth taking from it. Every switch asks here, and is told why not."""

from gemm.kernels.families import AnyConfig, family_of

LEAST_FLOPS = 2**28  # cuBLAS ends a shorter product in about the time that the host takes to launch it
CUBLAS_SIDE = 32  # it spends as long on a shorter m, n or k

OTHER_DTYPE = "not float32"
LOWER_PRECISION = "a lower precision is allowed"
UNUSUAL = "unusual or wrong arguments"


def against_sizes(batch: int, m: int, n: int, k: int) -> str | None:
    """It comes before any other work on a call, so it takes sizes alone."""
    side = CUBLAS_SIDE
    if (m == 1 or n == 1) and m * n * k > side * side:  # cuBLAS multiplies a vector as fast as it reads the matrix
        return "a matrix times a vector"
    padded = 2 * batch * (m if m > side else side) * (n if n > side else side) * (k if k > side else side)
    return "too short to gain" if padded < LEAST_FLOPS else None


def against_kernel(config: AnyConfig) -> str | None:
    return None if family_of(config.tile).outruns_cublas else "no kernel is predicted to outrun cuBLAS"
