"""JAX programs on two devices: two GPUs, or else two of JAX's CPU devices, whose products run on a GPU."""

import numpy as np
import pytest
from support import integers, optional

import gemm
from gemm.dispatch import choice

jax = optional("jax")
jnp, P, AxisType = jax.numpy, jax.sharding.PartitionSpec, jax.sharding.AxisType
DEVICES = (jax.devices() if len(jax.devices()) > 1 else jax.devices("cpu"))[:2]
M, N, K = 8, 12, 20


def exact(a, b, c=0.0):
    return jnp.matmul(a, b, precision="highest") + c


def mesh_of(kind):
    return jax.sharding.Mesh(np.array(DEVICES), ("i",), axis_types=(kind,))


def placed(mesh, spec, *shape):
    return jax.device_put(integers(*shape, top=2), jax.NamedSharding(mesh, spec))


def assert_same(ours, theirs):
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


@pytest.fixture
def sizes(monkeypatch):
    """Of each product that a device is given."""
    seen = set()
    monkeypatch.setattr(choice, "observers", [lambda p, _: seen.add((p.m, p.n, p.k))])
    return seen


@pytest.mark.parametrize("check_vma", [True, False])
def test_gradients_under_shard_map_are_summed_over_devices(check_vma):
    mesh = mesh_of(AxisType.Auto)
    x, f, w = placed(mesh, P("i"), M, K), placed(mesh, P(), K, N), placed(mesh, P(), N, 4)

    def gradients(matmul):
        def loss(f, w, x):
            return jax.lax.pmean((exact(matmul(x, f), w) ** 2).mean(), "i")

        def scanned(f, w, x):
            return loss(f, w, jax.lax.scan(lambda x, _: (matmul(x, jnp.eye(K)), None), x, length=2)[0])

        def mapped(function):
            return jax.shard_map(function, mesh=mesh, in_specs=(P(), P(), P("i")), out_specs=P(), check_vma=check_vma)

        inside, outside = mapped(jax.grad(loss, (0, 1))), jax.grad(mapped(scanned), (0, 1, 2))
        return jax.jit(inside)(f, w, x), jax.jit(outside)(f, w, x), mapped(loss)(f, w, x)

    assert_same(gradients(gemm.matmul), gradients(exact))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
@pytest.mark.parametrize(
    ("left", "right", "shard"),
    [(P("i"), P(), (M // 2, N, K)), (P(), P(None, "i"), (M, N // 2, K)), (P(None, "i"), P("i"), (M, N, K // 2))],
    ids=["rows", "columns", "depth"],
)
def test_each_device_multiplies_its_own_shards(kind, left, right, shard, sizes):
    mesh = mesh_of(kind)
    a, b, c = placed(mesh, left, M, K), placed(mesh, right, K, N), placed(mesh, P(), N)
    expected = np.asarray(a) @ np.asarray(b) + np.asarray(c)
    jitted = jax.jit(lambda a, b, c: gemm.matmul(a, b, c=c))
    assert_same([gemm.matmul(a, b, c=c), jitted(a, b, c)], [expected] * 2)
    assert sizes == {shard}
    assert "all-gather" not in jitted.lower(a, b, c).compile().as_text()
    assert_same(gemm.matmul(a, b, c=c, epilogue=gemm.ops.relu), np.maximum(expected, 0))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_a_data_parallel_gradient_gathers_nothing(kind):
    mesh = mesh_of(kind)
    x, w = placed(mesh, P("i"), 4, M, K), placed(mesh, P(), K, N)

    def gradients(matmul):
        return jax.jit(
            jax.grad(lambda x, w: (jax.vmap(matmul, (1, None))(x, w) ** 2).sum() + matmul(x, w).sum(), (0, 1))
        )

    with jax.set_mesh(mesh):
        ours, text = gradients(gemm.matmul)(x, w), gradients(gemm.matmul).lower(x, w).compile().as_text()
    assert_same(ours, gradients(exact)(np.asarray(x), np.asarray(w)))
    assert "all-gather" not in text


def test_shard_map_over_some_of_the_axes():
    mesh = jax.sharding.Mesh(np.array(DEVICES)[:, None], ("i", "j"), axis_types=(AxisType.Auto,) * 2)
    a, b = placed(mesh, P("i"), M, K), placed(mesh, P(None, "j"), K, N)
    mapped = jax.shard_map(gemm.matmul, mesh=mesh, in_specs=(P("i"), P()), out_specs=P("i"), axis_names={"i"})
    assert_same(jax.jit(mapped)(a, b), np.asarray(a) @ np.asarray(b))
