"""Contract point 8."""

import pytest
from kernels import TILES, every_kernel, every_symmetric_kernel, multiply
from support import ULP, integers, on_tensor_cores
from tensors import cuda, full, stored, torch

import gemm
from gemm.kernels.split import preparation
from gemm.tuning.bench import normal


def assert_right(result, a, b):
    a, b = a.double(), b.double()
    assert ((result - a @ b).abs() <= (a.shape[-1] + 4) * ULP * (a.abs() @ b.abs())).all()


def assert_symmetric(result):
    torch.testing.assert_close(result, result.mT, rtol=0, atol=0, equal_nan=True)


@every_symmetric_kernel
@pytest.mark.parametrize("shape", [(1, 300), (70, 20), (301, 517), (3, 260, 288), (1100, 256)], ids=str)
def test_views_and_copies_in_any_order_of_memory(kernel, shape):
    x = normal(*shape)
    for a, b in ((x, x.mT), (x, x.mT.contiguous()), (stored(x, "T"), x.clone().mT)):
        for options in ({}, {"split_k": 3}):
            result = multiply(kernel, a, b, out=full((*shape[:-1], shape[-2]), "nan"), **options)
            assert_right(result, a, b)
            assert_symmetric(result)


@on_tensor_cores
@pytest.mark.parametrize("tile", TILES, ids=str)
def test_every_tensor_tile(tile):
    x = normal(700, 320)
    x[:, 256:], x[5], x[333, 7:] = 0, 0, 0
    result = gemm.matmul(x, x.T.contiguous(), tile=tile)
    assert_right(result, x, x.T)
    assert_symmetric(result)


@every_symmetric_kernel
def test_special_and_huge_values_keep_it(kernel):
    x = normal(400, 300)
    x[17, 5], x[200, 9], x[300] = torch.inf, torch.nan, x[300] * 1e16
    assert_symmetric(multiply(kernel, x, x.T))


@every_kernel
def test_operands_that_differ_in_one_value_are_not_mirrored(kernel):
    x = cuda(integers(3, 400, 300))
    for place in ((0, 0, 0), (1, 399, 299), (2, 130, 77)):
        y = x.clone()
        y[place] += 1
        for a, b in ((x, y.mT), (x[place[0]], y[place[0]].T), (x[:, None], y.mT)):
            assert multiply(kernel, a, b).equal((a.double() @ b.double()).float())


@every_kernel
def test_c_and_an_epilogue_are_not_mirrored(kernel):
    x, c, bias = cuda(integers(300, 260)), cuda(integers(300, 300)), cuda(integers(300))
    expected, added = x @ x.T + c + bias, gemm.elementwise(lambda x, y: x + y)
    assert multiply(kernel, x, x.T, c=c, out=c, epilogue=added, epilogue_args=(bias,)).equal(expected)


@on_tensor_cores
@pytest.mark.parametrize("side", [2048, 3000, 4096])
def test_large_gram_matrices_by_default_packed_and_in_parts(side, monkeypatch):
    x = normal(side, 1024)
    result = gemm.matmul(x, x.T, out=full((side, side), "nan"))
    assert_right(result, x, x.T)
    assert_symmetric(result)
    assert_symmetric(gemm.matmul(x, gemm.pack(x.T)))
    whole = multiply("guarded", x, x.T)
    monkeypatch.setattr(preparation, "PLANES_BYTES", 4 << 20)
    assert multiply("guarded", x, x.T.contiguous(), out=full((side, side), "nan")).equal(whole)
