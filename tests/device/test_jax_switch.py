"""JAX's own products, with the switch on against the switch off."""

import random
import re

import numpy as np
import pytest
from support import REAL_GPU, integers, on_real_gpu, on_tensor_cores, optional, outcome, python

import gemm
from gemm.dispatch import worth

jax = optional("jax")
jnp, lax, P, AxisType = jax.numpy, jax.lax, jax.sharding.PartitionSpec, jax.sharding.AxisType
pytestmark = on_tensor_cores
TARGET = "gemm_matmul"


@pytest.fixture(autouse=True)
def everything_at_the_highest_precision(monkeypatch):
    """Also on JAX's CPU devices, whose products then run on a GPU."""
    from gemm.frameworks.jax import switch

    switch._register("cpu")
    for name in ("LEAST_COMPILED_FLOPS", "FLOPS_PER_MOVE", "LEAST_UNFUSED_SIDE"):
        monkeypatch.setattr(worth, name, 0)
    with jax.default_matmul_precision("highest"):
        yield


def array(*shape, seed=0):
    return jnp.asarray(integers(*shape, seed=seed, top=2))


def assert_same(ours, theirs):
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), ours, theirs)


def verdicts(function, *arguments):
    """Of a function that gives the same with the switch on."""
    expected = function(*arguments)
    with gemm.jax.enabled(), gemm.report() as report:
        assert_same(function(*arguments), expected)
    return [row.taken or row.detail for row in report.rows]


def layer(x, w):
    return jnp.maximum(x @ w, 0)


def loss(x, w):
    return (layer(x, w) ** 2).sum()


PROGRAMS = {
    "eager": layer,
    "jit": jax.jit(layer),
    "dot": jnp.dot,
    "einsum": lambda x, w: jnp.einsum("ij,kj,kl->li", x, w, w),
    "tensordot": lambda x, w: jnp.tensordot(x.reshape(-1, 4, 6), w.reshape(4, 6, -1)),
    "grad": jax.jit(jax.grad(loss, (0, 1))),
    "jvp": lambda x, w: jax.jvp(layer, (x, w), (x, w)),
    "vmap": jax.jit(lambda x, w: jax.vmap(layer, (0, None))(x, w)),
    "remat": jax.jit(jax.grad(jax.checkpoint(loss))),
    "scan": lambda x, w: lax.scan(lambda x, _: (jnp.sign(x @ w), None), x, length=3)[0],
    "cond": lambda x, w: lax.cond(x.sum() < 1e9, layer, lambda x, w: x, x, w),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_products_are_taken_however_they_are_written(name):
    assert set(verdicts(PROGRAMS[name], array(20, 24), array(24, 24))) == {True}


def test_a_jitted_function_follows_the_switch_and_is_compiled_once_for_each_state():
    traces, x = [], array(24, 24)
    function = jax.jit(lambda x: traces.append(1) or x @ x)
    for _ in range(2):
        function(x)
        assert TARGET not in function.lower(x).as_text()
        with gemm.jax.enabled():
            function(x)
            assert TARGET in function.lower(x).as_text()
    assert len(traces) == 2


def test_what_is_left_to_xla(monkeypatch):
    x = array(24, 24)
    for precision in ("default", "high", "tensorfloat32"):
        with jax.default_matmul_precision(precision):
            assert verdicts(jnp.matmul, x, x) == [worth.LOWER_PRECISION]
    with jax.default_matmul_precision("F32_F32_F32"):
        assert verdicts(jnp.matmul, x, x) == [True]
    assert verdicts(jnp.matmul, x.astype("bfloat16"), x.astype("bfloat16")) == [worth.OTHER_DTYPE]
    assert verdicts(jnp.matmul, x[:0], x) == [worth.UNUSUAL]
    monkeypatch.undo()
    assert verdicts(jnp.matmul, x[:9], x) == ["too short to gain"]


@pytest.mark.parametrize(
    ("left", "right", "is_taken"),
    [
        ((2048, 2048), (2048, 2048), True),
        ((16, 4096), (4096, 32768), True),
        ((100_000, 8, 8), (100_000, 8, 8), True),
        ((1024, 1024), (1024, 1024), False),
        ((65536, 64), (64, 1024), False),
        ((1_000_000, 3, 3), (1_000_000, 3, 3), False),
    ],
    ids=str,
)
def test_xla_keeps_what_is_short_or_bound_by_memory(left, right, is_taken, monkeypatch):
    monkeypatch.undo()
    with gemm.jax.enabled():
        lowered = jax.jit(jnp.matmul).lower(*(jax.ShapeDtypeStruct(shape, "float32") for shape in (left, right)))
    assert (TARGET in lowered.as_text()) == is_taken


def test_an_exported_program_does_not_depend_on_the_library():
    (rows,) = jax.export.symbolic_shape("rows")
    types = [jax.ShapeDtypeStruct(shape, "float32") for shape in ((rows, 24), (24, 24))]
    with gemm.jax.enabled():
        assert TARGET not in jax.export.export(jax.jit(layer))(*types).mlir_module()


def test_a_report_counts_each_run_of_a_product():
    x, function = array(24, 24), jax.jit(PROGRAMS["scan"])
    with gemm.jax.enabled():
        function(x, x)
        with gemm.report() as report:
            results = function(x, x), function(x, x)
            if not REAL_GPU:  # a CPU device need not run its programs in order
                jax.block_until_ready(results)
        function(x, x).block_until_ready()
        assert "callback" not in function.lower(x, x).as_text()
    assert [(row.shapes, row.calls) for row in report.rows] == [(((24, 24), (24, 24)), 6)]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, w: x.T @ w.T, [(24, 20), (28, 24)]),
        (lambda x, w: jnp.einsum("bsk,khd->bshd", x, w), [(2, 10, 24), (24, 3, 8)]),
        (lambda q, k: lax.dot_general(q, k, (([3], [3]), ([0, 2], [0, 2]))), [(2, 10, 3, 8), (2, 12, 3, 8)]),
    ],
)
def test_an_operand_is_read_where_it_lies(function, shapes):
    operands = [array(*shape) for shape in shapes]
    assert verdicts(jax.jit(function), *operands) == [True]
    with gemm.jax.enabled():
        text = jax.jit(function).lower(*operands).compile().as_text()
    assert not re.search(r" (transpose|copy|fusion)\(", text)


def drawn(rng):
    """Any contraction, with operands that a transpose may give. One in five has another dtype or a wrong size."""
    groups = [range(10 * i, 10 * i + rng.randint(low, 2)) for i, low in enumerate((0, 0, 0, 0))]
    sizes = {label: rng.choice([1, 2, 3, 3, 5, 5, 17]) for group in groups for label in group}
    batch, summed, rows, cols = map(list, groups)
    labels = [rng.sample(own, len(own)) for own in (batch + summed + rows, batch + summed + cols)]
    numbers = [[[own.index(label) for label in group] for own in labels] for group in (summed, batch)]
    orders = [rng.sample(range(len(own)), len(own)) if rng.random() < 0.5 else range(len(own)) for own in labels]
    operands = [
        array(*[sizes[own[axis]] + (rng.random() < 0.02) for axis in np.argsort(order)], seed=rng.randrange(9))
        for own, order in zip(labels, orders, strict=True)
    ]
    dtype = rng.choice(["float32"] * 15 + ["bfloat16", "complex64"])

    def function(a, b):
        return lax.dot_general(a.astype(dtype).transpose(orders[0]), b.astype(dtype).transpose(orders[1]), numbers)

    return function, operands


@pytest.mark.parametrize("part", range(4))
def test_random_contractions_agree(part):
    rng, taken = random.Random(part), 0
    for function, operands in (drawn(rng) for _ in range(15)):
        expected = outcome(jax.jit(function), *operands)
        with gemm.jax.enabled():
            ours = outcome(jax.jit(function), *operands)
            taken += not isinstance(ours, str) and TARGET in jax.jit(function).lower(*operands).as_text()
        assert_same(ours, expected)
    assert taken >= 8


def mesh_of(kind):
    devices = (jax.devices() if len(jax.devices()) > 1 else jax.devices("cpu"))[:2]
    return jax.sharding.Mesh(np.array(devices), ("i",), axis_types=(kind,))


def on_two_devices(function, kind, *specs):
    """The verdicts on a program that communicates no differently with the switch on."""
    mesh = mesh_of(kind)
    operands = [jax.device_put(integers(24, 24, top=2), jax.NamedSharding(mesh, spec)) for spec in specs]

    def collectives():
        return re.findall(r" (all-\w+|collective-\w+|reduce-scatter)", function.lower(*operands).compile().as_text())

    with jax.set_mesh(mesh):
        expected = collectives()
        with gemm.jax.enabled():
            assert collectives() == expected
        return set(verdicts(function, *operands))


@pytest.mark.parametrize(
    ("left", "right", "result", "is_taken"),
    [
        (P("i"), P(), P("i"), True),
        (P(), P(None, "i"), P(None, "i"), True),
        (P(None, "i"), P("i"), P(), True),
        (P(), P(), P(), True),
        (P(None, "i"), P("i"), P("i"), False),
        (P("i"), P("i"), P("i"), False),
        (P("i"), P(), P(), False),
    ],
    ids=str,
)
def test_explicit_shards_are_multiplied_where_they_lie(left, right, result, is_taken):
    function = jax.jit(lambda a, b: jnp.matmul(a.T.T, b, out_sharding=result))
    assert (on_two_devices(function, AxisType.Explicit, left, right) == {True}) == is_taken


def test_a_data_parallel_gradient():
    function = jax.jit(jax.grad(loss, (0, 1)))
    assert on_two_devices(function, AxisType.Explicit, P("i"), P()) == {True}
    assert on_two_devices(function, AxisType.Auto, P("i"), P()) == {"XLA shares it out among devices"}
    mapped = jax.shard_map(lambda x, w: lax.psum(loss(x, w), "i"), in_specs=(P("i"), P()), out_specs=P())
    assert on_two_devices(jax.jit(jax.grad(mapped, (0, 1))), AxisType.Auto, P("i"), P()) == {True}


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_a_shard_map_over_some_of_the_axes_stays_with_xla(kind):
    mesh = jax.sharding.Mesh(mesh_of(kind).devices[None], ("i", "j"), axis_types=(kind, kind))
    mapped = jax.jit(jax.shard_map(layer, mesh=mesh, in_specs=(P("i"), P()), out_specs=P("i"), axis_names={"i"}))
    x, w = (jax.device_put(integers(24, 24), jax.NamedSharding(mesh, spec)) for spec in (P("i"), P(None, "j")))
    assert verdicts(mapped, x, w) == ["XLA shares it out among devices; counted once"]


def test_a_mesh_of_one_device():
    with jax.set_mesh(jax.make_mesh((1,), ("i",), (AxisType.Explicit,))):
        x, w = jax.device_put(array(24, 24), P("i")), array(24, 24)
        assert set(verdicts(jax.jit(jax.grad(loss, (0, 1))), x, w)) == {True}


def test_a_program_may_end_with_products_pending():
    code = """
import jax, gemm
from gemm.frameworks.jax import switch
switch._register("cpu"), gemm.jax.enable()
x = jax.numpy.eye(1344)
step = jax.jit(lambda x: jax.numpy.matmul(x, x, precision="highest"))
for _ in range(4):
    x = step(x)
"""
    assert python(code, check=False).returncode == 0


@on_real_gpu
def test_a_scanned_product_does_not_enter_python(monkeypatch):
    from gemm.frameworks.jax import custom_call

    entries, on_gpu = [], custom_call._on_gpu
    monkeypatch.setattr(custom_call, "_on_gpu", lambda *given: entries.append(1) or on_gpu(*given))
    x, w = array(2048, 2048), array(2048, 2048, seed=1)

    @jax.jit
    def function(x, w):
        return lax.scan(lambda x, _: (jnp.sign(jnp.sign(x @ w) @ w), None), x, length=100)[0]

    expected = function(x, w)
    with gemm.jax.enabled():
        assert_same(function(x, w), expected)
    assert 0 < len(entries) <= 20
