"""JAX arrays and transformations, on JAX's default device."""

import numpy as np
import pytest
from cuda.bindings import driver
from support import SHAPES, integers, optional

import gemm
from gemm.base import memo
from gemm.dispatch import choice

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


TRANSFORMS = {
    "jvp": lambda f: lambda *x: jax.jvp(f, x, tuple(t + 1 for t in x)),
    "hessian": lambda f: jax.hessian(lambda *x: (f(*x) ** 2).sum(), (0, 1)),
    "linear_transpose": lambda f: lambda a, b, c: jax.linear_transpose(lambda a, c: f(a, b, c), a, c)(f(a, b, c)),
    "remat": lambda f: gradient(jax.checkpoint(f)),
}


@pytest.mark.parametrize("shapes", [SHAPES[0], SHAPES[3]])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_give_jnp_matmuls_result(name, shapes):
    same(lambda f: jax.jit(TRANSFORMS[name](f)), *arrays(*shapes))


def test_gmres_solves_with_it():
    matrix, right = arrays((12, 12), (12,))
    matrix += 20 * jax.numpy.eye(12)
    solution, _ = jax.scipy.sparse.linalg.gmres(lambda x: gemm.matmul(matrix, x), right, tol=1e-7)
    np.testing.assert_allclose(np.asarray(matrix) @ np.asarray(solution), right, atol=1e-4)


def test_an_epilogues_zeros_are_told_apart():
    (a,), over = arrays((4, 4)), gemm.elementwise(lambda x, zero: 1 / zero + 0 * x)
    results = [jax.jit(lambda a, z=z: gemm.matmul(a, a, epilogue=over, epilogue_args=(z,)))(a) for z in (0.0, -0.0)]
    assert [float(result[0, 0]) for result in results] == [np.inf, -np.inf]


def test_a_failure_inside_xla_is_an_exception(monkeypatch):
    from gemm.frameworks.jax import custom_call

    monkeypatch.setattr(custom_call, "_parsed", lambda job: 1 / 0)
    with pytest.raises(Exception, match="gemm: ZeroDivisionError"):
        jax.jit(lambda a: gemm.matmul(a, a))(*arrays((3, 3))).block_until_ready()


@pytest.fixture
def through_xlas_buffers(monkeypatch):
    """As on a real GPU, where the library allocates nothing."""
    from gemm.frameworks.jax import custom_call

    monkeypatch.setattr(custom_call, "_on_host", lambda job, addresses: custom_call._on_gpu(job, addresses, 0))
    monkeypatch.delattr(driver, "cuMemAllocFromPoolAsync")


def test_on_a_gpu_xlas_buffers_and_workspace_are_used_as_they_are(through_xlas_buffers):
    a, b = arrays((30, 700), (700, 20))
    np.testing.assert_array_equal(jax.jit(lambda a: gemm.matmul(a, b, split_k=3))(a), np.asarray(a) @ np.asarray(b))


def test_a_choice_that_outgrows_a_compiled_programs_workspace_gives_way(through_xlas_buffers, monkeypatch):
    a, b = arrays((30, 200), (200, 20))
    compiled, choose = jax.jit(gemm.matmul).lower(a, b).compile(), choice.choose
    monkeypatch.setattr(choice, "choose", lambda p, gpu, request: choose(p, gpu, request._replace(split_k=3)))
    memo.forget()
    np.testing.assert_array_equal(compiled(a, b), np.asarray(a) @ np.asarray(b))
