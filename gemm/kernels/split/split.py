"""The formats of the pieces, and how long a sum of them may be. docs/accuracy.md has the reasoning."""

from typing import NamedTuple

from gemm.kernels.common.source import constants
from gemm.problem.problem import Problem

RAW_DEPTH = 32  # the k of a tile of float32 values
RAW_THREADS = 128  # that fill or split one
PIECE_BYTES = 2
SHORT_DEPTH = 128  # up to this k, bf16x6 sums half a step at a time, and is not nudged


class Format(NamedTuple):
    name: str
    planes: int  # pieces a value
    products: int  # of pieces, for one product of values
    depth: int  # the k that the tensor cores sum before the CUDA cores take over

    @property
    def step_bytes(self) -> int:
        """Of one row's pieces over `depth`."""
        return self.planes * self.depth * PIECE_BYTES


BF16X6, F16X3 = Format("bf16", 3, 6, 32), Format("f16", 2, 3, 64)
FORMATS = {"bf16x6": (BF16X6,), "f16x3": (F16X3,), "guarded": (F16X3, BF16X6)}  # that may run, the likelier first

CONSTANTS = constants(
    kRawDepth=RAW_DEPTH,
    kShortDepth=SHORT_DEPTH,
    kRawThreads=RAW_THREADS,
    kBf16Planes=BF16X6.planes,
    kBf16Depth=BF16X6.depth,
    kF16Planes=F16X3.planes,
    kF16Depth=F16X3.depth,
)


def is_scaled(arithmetic: str) -> bool:
    """Whether it may run f16x3, and so needs each row's scale."""
    return arithmetic != "bf16x6"


def chain_length(problem: Problem, arithmetic: str) -> int:
    """The most k that is summed at one level.

    128 float32 additions in a row stay under 2^-22. cuBLAS adds far more than 256 where the result is large.
    """
    is_large = problem.outputs >= 2**21 and min(problem.m, problem.n) >= 256
    additions = 256 if is_large and not problem.batch_invariant else 128
    return additions * FORMATS[arithmetic][-1].depth
