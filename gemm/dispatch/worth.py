"""Which of a framework's products are worth taking from it. Every switch asks here, and is told why not.

A batch-invariant switch takes them all.
"""

from gemm.dispatch.request import Request
from gemm.kernels.families import AnyConfig, family_of

LEAST_FLOPS = 2**28  # cuBLAS ends a shorter product in about the time that the host takes to launch it
CUBLAS_SIDE = 32  # it spends as long on a shorter m, n or k
LEAST_ELEMENTS = LEAST_FLOPS // (2 * CUBLAS_SIDE**3)  # of both operands; fewer are too short, if neither is broadcast

# XLA fuses what follows a product into it. After ours, the result is read and written once more.
LEAST_COMPILED_FLOPS = 2**32  # outside a graph, a custom call costs the host about as long as XLA takes over these
FLOPS_PER_MOVE = 60  # with fewer for each element that is read or written, that further pass outweighs the gain
LEAST_UNFUSED_SIDE = 8  # a product with a shorter side is a plain loop to XLA, at the memory's speed

SHORT = "too short to gain"
VECTOR = "a matrix times a vector"
OTHER_DTYPE = "not float32"
LOWER_PRECISION = "a lower precision is allowed"
UNUSUAL = "unusual or wrong arguments"


def against_sizes(request: Request, batch: int, m: int, n: int, k: int, is_compiled: bool = False) -> str | None:
    """It comes before any other work on a call, so it takes sizes alone. `is_compiled` is for a product in XLA."""
    if request.batch_invariant:
        return None
    side = CUBLAS_SIDE
    if (m == 1 or n == 1) and m * n * k > side * side:  # cuBLAS multiplies a vector as fast as it reads the matrix
        return VECTOR
    flops = 2 * (m if m > side else side) * (n if n > side else side) * (k if k > side else side)
    if batch * flops < (LEAST_COMPILED_FLOPS if is_compiled else LEAST_FLOPS):
        return SHORT
    if is_compiled and (min(m, n, k) < LEAST_UNFUSED_SIDE or flops < FLOPS_PER_MOVE * ((m + n) * k + 3 * m * n)):
        return "XLA gains more by fusing it"
    return None


def against_kernel(config: AnyConfig) -> str | None:
    return None if family_of(config.tile).outruns_cublas else "no kernel is predicted to outrun cuBLAS"
