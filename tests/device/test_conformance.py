"""In the manner of the reference BLAS's tests: edge sizes, every transpose, poisoned padding, an error ratio."""

from itertools import product

import numpy as np
import pytest
from kernels import every_kernel, multiply
from support import ULP, normal
from tensors import cuda

from gemm.problem import reference
from gemm.problem.problem import TRANSPOSES

POISON = -1e10
SMALL = [0, 1, 2, 3, 5, 9]
EDGES = [edge + off for edge in (8, 16, 32, 64, 128, 192, 256) for off in (-1, 1)]
FACTORS = list(product([0, 1, 0.7], [0, 1, 1.3]))


def padded(rows, cols, letter, seed):
    """A matrix inside a poisoned buffer: the buffer, and a function that cuts the matrix out of it."""
    rows, cols = (cols, rows) if letter == "T" else (rows, cols)
    buffer = np.full((rows + 1, cols + 3), POISON, np.float32)
    buffer[:rows, :cols] = normal(rows, cols, seed=seed)
    return buffer, lambda x: x[:rows, :cols].T if letter == "T" else x[:rows, :cols]


@every_kernel
@pytest.mark.parametrize("layout", TRANSPOSES)
def test_conformance(kernel, layout):
    rng = np.random.default_rng(0)
    edges = zip(*(rng.permutation(EDGES * 2).tolist() for _ in range(3)), strict=True)
    for number, (m, n, k) in enumerate([*product(SMALL, repeat=3), *edges, (129, 257, 257)]):
        (a, cut_a), (b, cut_b), (c, cut_c) = (
            padded(m, k, layout[0], 0),
            padded(k, n, layout[1], 1),
            padded(m, n, "N", 2),
        )
        x, y = cuda(a), cuda(b)
        for alpha, beta in FACTORS if number % 9 == 0 else [FACTORS[number % 9]]:
            z = cuda(c)
            multiply(kernel, cut_a(x), cut_b(y), c=cut_c(z), out=cut_c(z), alpha=alpha, beta=beta)
            result = z.cpu().numpy()
            error = abs(cut_c(result) - reference.product(cut_a(a), cut_b(b), cut_c(c), alpha, beta))
            gauge = reference.product(abs(cut_a(a)), abs(cut_b(b)), abs(cut_c(c)), alpha, beta)
            assert (error <= 16 * 2 * ULP * gauge).all(), (m, n, k, alpha, beta)
            cut_c(result)[...] = POISON
            assert (result == POISON).all()
        np.testing.assert_array_equal(x.cpu(), a)
        np.testing.assert_array_equal(y.cpu(), b)
