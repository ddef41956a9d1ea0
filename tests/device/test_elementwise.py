import expressions
import numpy as np
import pytest
from kernels import every_kernel, multiply
from support import integers, normal, optional
from tensors import cuda, torch

import gemm
from gemm.fusion.operators import OPERATORS
from gemm.problem.dtypes import numpy_dtype
from gemm.runtime import nvrtc

DTYPES = ["float32", "float16", "bfloat16", "int32", "bool"]
INTEGERS = np.array([0, 1, -1, 2, -7, 13, 2**31 - 1, -(2**31)], np.int32)


def by_numpy(function, *arguments):
    return function.evaluate([str(x.dtype) for x in arguments], arguments)


@pytest.mark.parametrize("name", OPERATORS)
def test_each_operator_agrees_with_numpy(name):
    operator, function = OPERATORS[name], gemm.elementwise(getattr(gemm.ops, name))
    floats = np.concatenate([expressions.SPECIALS, normal(40) * 3])
    for values in [
        x
        for x, kind in ((floats, "float"), (INTEGERS, "int"), (np.array([False, True]), "bool"))
        if kind in operator.cuda
    ]:
        operands = np.meshgrid(*[values] * operator.arity)
        result, expected = function(*operands), by_numpy(function, *operands)
        assert result.dtype == expected.dtype
        if result.dtype == np.float32:
            np.testing.assert_allclose(result, expected, rtol=1e-6, atol=2e-7 if name == "ndtr" else 1e-44)
        else:
            np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("target", DTYPES)
@pytest.mark.parametrize("source", DTYPES)
def test_casts(source, target):
    with np.errstate(all="ignore"):
        x = np.concatenate([expressions.SPECIALS, normal(1025) * 300, [2.0**31, 65520]]).astype(numpy_dtype(source))
    function = gemm.elementwise(lambda x: x.astype(target))
    result = function(x)
    assert result.dtype.name == target
    np.testing.assert_array_equal(result.astype(float), by_numpy(function, x).astype(float))


def test_any_strides_and_ranks():
    function = gemm.elementwise(lambda x, y, z: x * y - z)
    big = cuda(integers(2, 3, 2, 3, 2, 5, 1030))
    for x, y, z in [
        (big, big, big),
        (big[..., 1:], big[0, 0, 0, 0, 0, 0, :-1], big[..., :1]),
        (big[:, :1, :, :1, :, :1], big[:1, :, :1, :, :1, :], big[0, 0, 0, 0, 0, 0, 0]),
        (big.mT, big.mT, big[..., ::1030].mT),
        (big[..., ::2], big[..., 1::2], big[..., :515]),
        (big[:0], big[0], big[0]),
    ]:
        assert function(x, y, z).equal(x * y - z)


def test_out_may_be_or_overlap_an_argument():
    function, x = gemm.elementwise(lambda x, y: x + y), cuda(integers(3000, 3000))
    for _ in range(2):
        expected = 2 * x
        assert function(x, x, out=x).equal(expected)
        expected = x + x.T
        assert function(x, x.T, out=x).equal(expected)


def test_a_new_scalar_compiles_nothing(monkeypatch):
    function, x = gemm.elementwise(lambda x, s, i: x * s + i), cuda(integers(100))
    function(x, 1.0, 1)
    monkeypatch.delattr(nvrtc, "compile_source")
    assert function(x, 0.25, -3).equal(x * 0.25 - 3)


def test_cupy():
    cupy = optional("cupy")
    x = cupy.asarray(integers(50, 7))
    for _ in range(2):
        np.testing.assert_array_equal(gemm.elementwise(lambda x, y: x > y)(x[::-1], x[0]).get(), (x[::-1] > x[0]).get())


@every_kernel
def test_a_fused_function_takes_each_type_and_changes_the_results(kernel):
    function = gemm.elementwise(
        lambda x, keep, count, half, s: gemm.ops.where(keep, x + count, half * s).astype("bfloat16")
    )
    a, b = cuda(integers(150, 300)), cuda(integers(300, 72))
    keep, count, half = cuda(integers(150, 72)) > 0, cuda(integers(150, 1)).int(), cuda(integers(72)).half()
    expected = torch.where(keep, a @ b + count, half * 0.5).bfloat16()
    for _ in range(2):
        assert multiply(kernel, a, b, epilogue=function, epilogue_args=(keep, count, half, 0.5)).equal(expected)
