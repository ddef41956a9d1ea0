"""Contract point 7, and chains of products."""

import pytest
from kernels import every_kernel, multiply
from support import ULP, on_tensor_cores
from tensors import torch

import gemm
from gemm.problem.reference import drift
from gemm.tuning.bench import error_of, normal
from gemm.tuning.data import DATA


def drawn(data, m, n, k):
    torch.manual_seed(0)
    return DATA[data][0](normal(m, k)), DATA[data][1](normal(k, n))


def assert_no_drift(result, a, b, label):
    assert abs(drift(result, a.double() @ b.double())) <= 0.35, label


@every_kernel
@pytest.mark.parametrize("data", ["normal", "relu", "positive", "lognormal"])
def test_the_error_has_no_slope(kernel, data):
    for k in (256, 288, 1000, 4096, 20000, 100_000):
        a, b = drawn(data, 1024, 768, k)
        assert_no_drift(multiply(kernel, a, b), a, b, k)


@on_tensor_cores
@pytest.mark.parametrize("kernel", ["tensor", "tensor short", "tensor packed", "guarded"])
@pytest.mark.parametrize("data", ["normal", "positive"])
def test_nor_in_short_slices_or_beside_zeros(kernel, data):
    a, b = drawn(data, 1024, 768, 512)
    for split_k in (1, 4, 16):
        assert_no_drift(multiply(kernel, a, b, split_k=split_k), a, b, split_k)
    for zeros in (slice(384, None), slice(128)):
        padded = a.clone()
        padded[:, zeros] = 0
        assert_no_drift(multiply(kernel, padded, b, split_k=1), padded, b, zeros)


@on_tensor_cores
@pytest.mark.parametrize("kernel", ["tensor", "tensor packed"])
def test_one_hot_rows_and_columns_among_dense_ones_still_copy(kernel):
    a, b = drawn("normal", 300, 200, 512)
    a[::7], b[:, ::5] = torch.eye(512, device="cuda")[:300:7], torch.eye(512, device="cuda")[:, 312::5]
    result = multiply(kernel, a, b)
    assert result[::7].equal(b[:300:7])
    assert result[:, ::5].equal(a[:, 312::5])


def chain_error(multiply, start, matrix):
    x = start
    for _ in range(1000):
        x = multiply(x, matrix)
    return error_of(x, start.double() @ torch.linalg.matrix_power(matrix.double(), 1000))


@pytest.mark.parametrize("rows", [64, 2048])
def test_a_thousand_markov_steps_and_rotations(rows):
    x, matrix = (x / x.sum(1, keepdim=True) for x in drawn("positive", rows, 2048, 2048))
    assert chain_error(gemm.matmul, x, matrix) < 2.5e-5
    x, matrix = drawn("normal", rows, 2048, 2048)
    matrix = torch.linalg.qr(matrix.double())[0].float()
    assert chain_error(gemm.matmul, x, matrix) <= chain_error(torch.matmul, x, matrix)


@on_tensor_cores
@pytest.mark.parametrize("k", [32, 48, 64, 96, 128, 160, 256])
def test_heavy_tails_and_a_short_k(k):
    for seed in range(8):
        torch.manual_seed(seed)
        a, b = (2 * normal(4096, k)).exp(), (2 * normal(k, 4096)).exp()
        exact = a.double() @ b.double()
        assert error_of(gemm.matmul(a, b), exact) <= max(1.25 * error_of(a @ b, exact), 4 * ULP), seed
