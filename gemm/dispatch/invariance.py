"""What a batch-invariant call leaves open. Its family, arithmetic and split-K fix the order of its sums, and so depend
on n, k and the GPU alone. The tile changes no bit, and is chosen for each size.
"""

from gemm.dispatch.request import Request
from gemm.kernels.families import AnyConfig, family_of
from gemm.kernels.gpu import Gpu
from gemm.problem.problem import Problem, ceil_div

ARITHMETICS = ("ieee", "bf16x6")  # the guard looks at every row, and f16x3 keeps the contract only behind it
COLUMNS = 128  # of one block, where there are few rows
SHORTEST_SLICE = 256  # where there are many rows, shorter ones cost more in partial sums than in products
LONGEST_SLICE = 2**20  # that two levels of additions keep accurate


def settled(problem: Problem, gpu: Gpu, request: Request) -> Request:
    """The request with the arithmetic and the split_k that it would otherwise leave to the cost model."""
    if not request.batch_invariant:
        return request
    tile, allowed = request.tile, [name for name in ARITHMETICS if name in request.arithmetics]
    if tile is not None and not family_of(tile).sums_alike:
        raise ValueError(f"tile {tile} is not batch-invariant: name a SIMT or tensor-core tile, or none")
    if not allowed:
        raise ValueError(f"batch_invariant needs {' or '.join(ARITHMETICS)}, and not {request.arithmetics[0]}")
    if tile is not None:
        allowed = [name for name in allowed if name in family_of(tile).arithmetics(tile)] or allowed
    arithmetic = allowed[-1] if gpu.favours_bf16x6 else allowed[0]
    return request._replace(arithmetic=arithmetic, split_k=request.split_k or _split_k(problem.n, problem.k, gpu))


def have_one_order(first: AnyConfig, second: AnyConfig) -> bool:
    return family_of(first.tile) is family_of(second.tile) and first[1:] == second[1:]


def _split_k(n: int, k: int, gpu: Gpu) -> int:
    """Enough for a single row to fill the GPU."""
    filling = min(gpu.sms // max(ceil_div(n, COLUMNS), 1), k // SHORTEST_SLICE)
    return max(filling, ceil_div(k, LONGEST_SLICE), 1)
