"""CuPy's own products, with the switch on against the switch off."""

import random

import numpy as np
import pytest
from support import REAL_GPU, integers, on_real_gpu, on_tensor_cores, optional, outcome

import gemm
from gemm.dispatch import worth

cupy = optional("cupy")
pytestmark = on_tensor_cores
early_matmul, early_tensordot = cupy.matmul, cupy.tensordot

CALLS = {
    "@": lambda a, b: a @ b,
    "matmul": early_matmul,
    "matmul with options": lambda a, b: cupy.matmul(a, b, dtype="float32"),
    "dot": cupy.dot,
    "the method dot": lambda a, b: a.dot(b),
    "tensordot": lambda a, b: early_tensordot(a, b, ([1], [0])),
}
if REAL_GPU:  # the simulated CuPy has no path from these to its products
    CALLS |= {"einsum": lambda a, b: cupy.einsum("ij,jk->ik", a, b), "numpy.matmul": np.matmul}


@pytest.mark.parametrize("name", CALLS)
def test_each_way_to_write_a_product_is_taken(name):
    a, b = integers(600, 520), integers(520, 500)
    strides = CALLS[name](cupy.asarray(a), cupy.asarray(b)).strides
    with gemm.cupy.enabled(), gemm.report() as report:
        for _ in range(2):
            result = CALLS[name](cupy.asarray(a), cupy.asarray(b))
            assert (type(result), result.strides) == (cupy.ndarray, strides)
            np.testing.assert_array_equal(result.get(), a @ b, strict=True)
    assert [(row.taken, row.calls) for row in report.rows] == [(True, 2)]


def drawn(rng):
    """A function and its arguments. One in four has something wrong or unusual."""

    def array(*shape):
        shape = [size + 1 if rng.random() < 0.02 else size for size in shape]
        order, step = rng.sample(range(len(shape)), len(shape)), rng.choice([1, 1, 1, 2])
        values = integers(*(shape[axis] for axis in order), step, seed=rng.randrange(9), top=3)
        x = cupy.asarray(values.astype(rng.choice(["float32"] * 25 + ["float64", "int32"])))[..., 0]
        x = x.transpose(np.argsort(order).tolist())
        return x[::-1] if shape and rng.random() < 0.1 else x

    def sizes(most):
        return [rng.choice([1, 2, 3, 3, 5, 5]) for _ in range(rng.randint(0, most))]

    m, n, k = (rng.choice([0, 1, 2, 7, 7, 33, 33, 64, 64, 90, 90, 130]) for _ in range(3))
    rows, cols = ([size] * (rng.random() < 0.9) for size in (m, n))
    kind, batch, more = rng.choice(["@", "matmul", "dot", "tensordot", "einsum"]), sizes(2), sizes(1)
    if kind == "einsum":
        sizes_of = {"b": 3, "i": m, "j": n, "k": k, "l": 2}
        left, right, result = (
            "".join(rng.sample(x, len(x))) for x in rng.choice([("bik", "bkj", "bij"), ("ikl", "jkl", "ij")])
        )
        operands = [array(*map(sizes_of.get, labels)) for labels in (left, right)]
        return cupy.einsum, (f"{left},{right}->{result}", *operands), {}
    if kind == "tensordot":
        axes = [len(batch) + 1 + i for i in range(1 + len(more))], list(range(1 + len(more)))
        return cupy.tensordot, (array(*batch, m, k, *more), array(k, *more, *cols), axes), {}
    if kind == "dot":
        left, right = batch * len(rows), more * len(cols)
        shape = (*left, *rows, *right, *cols)
    else:
        left, right = (
            [rng.choice([size] * 3 + [1]) for size in batch][rng.randint(0, 1) :] * len(x) for x in (rows, cols)
        )
        shape = (*np.broadcast_shapes(left, right), *rows, *cols)
    operands = array(*left, *rows, k), array(*right, k, *cols)
    if kind == "@":
        return lambda a, b: a @ b, operands, {}
    return getattr(cupy, kind), operands, {"out": array(*shape)} if rng.random() < 0.4 else {}


def described(function, arguments, options):
    result = outcome(function, *arguments, **options)
    if isinstance(result, str):
        return result
    values = result.get() if hasattr(result, "get") else result
    return type(result), result is options.get("out"), values.dtype, values.shape, values.tolist()


@pytest.mark.parametrize("least", [0, worth.LEAST_FLOPS], ids=["taken", "left to CuPy"])
def test_random_calls_agree(least, monkeypatch):
    monkeypatch.setattr(worth, "LEAST_FLOPS", least)
    monkeypatch.setattr(worth, "LEAST_ELEMENTS", least and worth.LEAST_ELEMENTS)
    errors = 0
    with gemm.report() as report:
        for seed in range(300):
            expected = described(*drawn(random.Random(seed)))
            with gemm.cupy.enabled():
                assert described(*drawn(random.Random(seed))) == expected, seed
            errors += isinstance(expected, str)
    assert 15 < errors < 100
    assert (sum(row.calls for row in report.rows if row.taken) > 80) == (not least)


def test_out_may_be_an_operand_or_of_another_type():
    values = integers(520, 520, top=2)
    a, wide = cupy.asarray(values), cupy.asarray(values.astype(float))
    with gemm.cupy.enabled():
        assert cupy.matmul(a, a, out=wide) is wide
        assert cupy.dot(a, a, out=a) is a
    np.testing.assert_array_equal([a.get(), wide.get()], [values @ values] * 2)


def test_a_user_who_allows_tf32_keeps_it():
    a, linalg = cupy.ones((520, 520), "f"), cupy._core._routines_linalg
    linalg.set_compute_type("f", linalg.COMPUTE_TYPE_TF32)
    try:
        with gemm.cupy.enabled(), gemm.report() as report:
            a @ a
    finally:
        linalg.set_compute_type("f", linalg.COMPUTE_TYPE_DEFAULT)
    assert [row.detail for row in report.rows] == [worth.LOWER_PRECISION]


def test_cupy_is_as_it_was_afterwards():
    def state():
        return dict(vars(cupy.ndarray)), cupy._core.matmul, cupy._core.tensordot_core

    before = state()
    with gemm.cupy.enabled():
        assert state() != before
    assert state() == before


@on_real_gpu
def test_other_kinds_of_operand_get_cupys_answer():
    class Reflected:
        __array_ufunc__ = None

        def __rmatmul__(self, other):
            return "reflected"

    a = cupy.ones((520, 520), "f")
    others = [Reflected(), a.get(), 2.0, a[0, 0], a.view(type("Tagged", (cupy.ndarray,), {}))]
    calls = [lambda x: a @ x, lambda x: x @ a, lambda x: cupy.matmul(a, x), a.dot, lambda x: cupy.dot(a, x)]
    expected = [repr(outcome(call, x)) for call in calls for x in others]
    with gemm.cupy.enabled():
        assert [repr(outcome(call, x)) for call in calls for x in others] == expected
