"""JAX arrays and transformations, on JAX's default device."""

import numpy as np
import pytest
from support import SHAPES, integers, optional

import gemm

jax = optional("jax")


def arrays(*shapes):
    return [jax.numpy.asarray(integers(*shape, seed=i, top=2)) for i, shape in enumerate(shapes)]


def same(transform, *arguments):
    ours = transform(lambda a, b, c: gemm.matmul(a, b, c=c, alpha=2, beta=3))(*arguments)
    theirs = transform(lambda a, b, c: 2 * jax.numpy.matmul(a, b, precision="highest") + 3 * c)(*arguments)
    for mine, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert isinstance(mine, jax.Array)
        np.testing.assert_array_equal(mine, expected, strict=True)


def gradient(function):
    return jax.grad(lambda *x: (function(*x) ** 2).sum() / 8, (0, 1, 2))


@pytest.mark.parametrize("shapes", SHAPES)
def test_eager_jit_and_two_derivatives(shapes):
    for transform in (
        lambda f: f,
        jax.jit,
        gradient,
        lambda f: jax.grad(lambda *x: sum(g.sum() for g in gradient(f)(*x)), (0, 1)),
    ):
        same(transform, *arrays(*shapes))


@pytest.mark.parametrize("axes", [(0, None, None), (None, 1, None), (None, None, 0), (2, 0, 1)])
def test_vmap_inside_and_outside_grad(axes):
    inputs = arrays(
        *(
            shape if axis is None else (*shape[:axis], 4, *shape[axis:])
            for shape, axis in zip(SHAPES[0], axes, strict=True)
        )
    )
    same(lambda f: jax.jit(jax.vmap(gradient(f), axes)), *inputs)
    same(lambda f: gradient(jax.vmap(f, axes)), *inputs)


def test_a_product_with_a_workspace_and_an_epilogue_under_jit():
    a, b, bias = arrays((300, 700), (700, 200), (200,))
    shifted = gemm.elementwise(lambda x, bias, scale: (x + bias) * scale)

    def layer(a):
        return gemm.matmul(a, b, split_k=3, epilogue=shifted, epilogue_args=(bias, 2.0))

    np.testing.assert_array_equal(jax.jit(layer)(a), (np.asarray(a) @ np.asarray(b) + bias) * 2)
    np.testing.assert_array_equal(shifted(b, bias, 2.0), (b + bias) * 2)
    np.testing.assert_array_equal(gemm.matmul(a, gemm.pack(b)), np.asarray(a) @ np.asarray(b))
    with pytest.raises(ValueError, match="no gradient"):
        jax.grad(lambda a: layer(a).sum())(a)


def test_bad_input_is_named():
    (a,) = arrays((4, 4))
    with pytest.raises(ValueError, match="read-only"):
        gemm.matmul(a, a, out=a + 1)
    with pytest.raises(TypeError, match="b is float64"):
        jax.jit(lambda a: gemm.matmul(a, np.ones((4, 4))))(a)
