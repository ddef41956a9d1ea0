import math

import expressions
import numpy as np
import pytest
from support import integers

import gemm
from gemm import ops

X = np.array([[1, -2, np.nan]], np.float32)


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_agree_with_numpy(seed):
    function, operands = expressions.drawn(seed), expressions.operands(seed)
    with np.errstate(all="ignore"):
        expected = np.broadcast_to(function(*operands), operands[0].shape)
    np.testing.assert_array_equal(gemm.elementwise(function)(*operands), expected)


def test_activations_have_their_known_values():
    np.testing.assert_allclose(gemm.elementwise(ops.gelu)(X), [[0.8413447, -0.04550026, np.nan]], 1e-6)
    np.testing.assert_allclose(gemm.elementwise(ops.gelu_tanh)(X)[0, 0], 0.841192, 1e-6)
    np.testing.assert_array_equal(gemm.elementwise(ops.relu)(X), [[1, 0, np.nan]])


@pytest.mark.parametrize(
    ("function", "dtypes", "result"),
    [
        (lambda x, y: x + y * 2.0, ("float16", "float16"), "float16"),
        (lambda x, y: x + y, ("float16", "int32"), "float32"),
        (lambda x, y: x / y, ("int32", "int32"), "float32"),
        (lambda x, y: x * 2 + y, ("bool", "bool"), "int32"),
        (lambda x, y: x > y, ("float32", "int32"), "bool"),
        (lambda x, y: ops.cast(x + y, "bfloat16"), ("float32", "bool"), "bfloat16"),
    ],
)
def test_result_types(function, dtypes, result):
    assert gemm.elementwise(function)(*(np.ones(2, dtype) for dtype in dtypes)).dtype.name == result


def test_an_epilogue_comes_after_alpha_and_c_and_may_change_the_dtype():
    a, b, c = integers(5, 7), integers(7, 3), integers(3)
    above = gemm.elementwise(lambda x, limit, shift: x + shift > limit)
    result = gemm.matmul(a, b, c=c, alpha=2, epilogue=above, epilogue_args=(integers(5, 1), 0.5))
    np.testing.assert_array_equal(result, 2 * a @ b + c + 0.5 > integers(5, 1), strict=True)


def test_a_function_is_traced_once_and_a_scalars_value_is_not_in_the_source():
    calls = []
    scaled = gemm.elementwise(lambda x, s: calls.append(1) or x * s)
    plans = [gemm.plan(8, 8, 8, arch="sm_90", epilogue=scaled, epilogue_args=(s,)) for s in (0.5, 3.0)]
    sources = {plan.program.launches[-1].source for plan in plans}
    assert scaled(X, 2.0)[0, 0] == 2
    assert len(sources) == len(calls) == 1


def test_constants_reach_the_source_and_names_do_not():
    def source(constant):
        def évil(x_evil):
            return x_evil * constant

        évil.__name__ = "*/ #error evil"
        return gemm.plan(8, 8, 8, arch="sm_90", epilogue=gemm.elementwise(évil)).program.launches[-1].source

    assert source(2.0) != source(3.0)
    assert "vil" not in source(2.0)


def test_one_function_may_call_another():
    double = gemm.elementwise(lambda x: 2 * x)
    assert gemm.elementwise(lambda x: double(double(x)) + 1)(X)[0, 1] == -7


def endless(x):
    while True:
        x = x + 1


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: x if x > 0 else 0, TypeError, "gemm.ops.where"),
        (lambda x: max(x, 0), TypeError, "gemm.ops.maximum"),
        (lambda x: math.exp(x), TypeError, "gemm.ops.exp"),
        (lambda x: np.sum(x), TypeError, "numpy.sum is not an elementwise operator"),
        (lambda x: np.nextafter(x, 1), TypeError, "nextafter.*gemm.ops"),
        (lambda x: ops.softmax(x), AttributeError, "no 'softmax'.*gelu"),
        (lambda x: x.relu(), AttributeError, "gemm.ops"),
        (lambda x: x[0], TypeError, "one element"),
        (lambda x: x + X, TypeError, "pass arrays as arguments"),
        (lambda x: x & x, TypeError, "compare first"),
        (lambda x: x.astype("float64"), TypeError, "cannot cast"),
        (lambda x: (x, x), TypeError, "one value"),
        (endless, ValueError, "at most 2000 operations"),
    ],
)
def test_what_cannot_be_traced_says_what_to_write(function, error, words):
    with pytest.raises(error, match=words):
        gemm.elementwise(function)(X)


def test_bad_arguments_are_named():
    add = gemm.elementwise(lambda x, y: x + y)
    with pytest.raises(ValueError, match=r"\(1, 3\) and \(2,\).*x\[:, None\]"):
        add(X, X[0, :2])
    with pytest.raises(ValueError, match=r"epilogue_args\[0\].*x\[:, None\]"):
        gemm.matmul(integers(5, 7), integers(7, 3), epilogue=add, epilogue_args=(integers(5),))
    with pytest.raises(TypeError, match="argument 2 is float64"):
        add(X, np.ones(3))
    with pytest.raises(TypeError, match="at least one array"):
        add(1, 2)
    with pytest.raises(ValueError, match="at most 16 arguments"):
        gemm.elementwise(lambda *xs: sum(xs))(*[X] * 17)
