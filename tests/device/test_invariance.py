"""Contract point 9, through each interface."""

from functools import partial

import numpy as np
import pytest
from support import normal, optional
from tensors import cuda, dirty_bytes, full, launches, stored, torch

import gemm
from gemm.base import memo
from gemm.kernels.common import parts
from gemm.tuning import bench

N, K = 72, 1100
invariant = partial(gemm.matmul, batch_invariant=True)
scaled = gemm.elementwise(lambda x, rows, factor: gemm.ops.gelu(x * rows) * factor)


@pytest.fixture
def product():
    """Its operands and its result."""
    a, b = cuda(normal(600, K)), cuda(normal(K, N))
    result = invariant(a, b)
    torch.testing.assert_close(result, a @ b, atol=1e-3, rtol=0)
    return a, b, result


def test_in_any_batch_layout_and_kind_of_array(product):
    a, b, expected = product
    assert not gemm.matmul(a[:3], b).equal(expected[:3])  # and its replay must not serve the next call
    for _ in range(2):
        assert invariant(a[:3], b).equal(expected[:3])
    assert invariant(a[7], b.expand(3, K, N).contiguous()).equal(expected[7].expand(3, N))
    assert invariant(a.view(20, 30, K)[:, :7], b).equal(expected.view(20, 30, N)[:, :7])
    assert invariant(stored(a, "T"), stored(b, "T"), out=stored(full((600, N)), "T")).equal(expected)
    assert invariant(a[:50], gemm.pack(b)).equal(expected[:50])
    np.testing.assert_array_equal(invariant(normal(600, K)[:9], normal(K, N)), expected[:9].cpu())


def test_plans_and_tuned_plans(product):
    a, b, expected = product
    for plan in (gemm.plan(40, N, K, batch_invariant=True), gemm.tune(40, N, K, batch_invariant=True)):
        assert plan.run(a[:40], b, full((40, N)), workspace=dirty_bytes(plan.workspace_size)).equal(expected[:40])
    assert "tuned" in plan.reason


@pytest.mark.parametrize("shapes", [((700, K), (K, N)), ((5, 3, 40, K), (3, K, N)), ((2, 300, K), (2, K, N))], ids=str)
def test_a_product_in_parts_has_the_bits_of_the_whole(shapes, monkeypatch):
    a, b = (cuda(normal(*shape)) for shape in shapes)
    c, rows = cuda(normal(*a.shape[:-1], N)), cuda(normal(*a.shape[:-1], 1)).half()

    def run(alpha):
        out = c.clone()
        return invariant(a, b, c=out, out=out, alpha=alpha, epilogue=scaled, epilogue_args=(rows, 3.0))

    expected = [run(alpha) for alpha in (0.5, 0.5, 0.0)]
    monkeypatch.setattr(parts, "MAX_PARTIALS", 150_000)
    memo.forget()
    with launches() as names:
        assert all(map(torch.equal, map(run, (0.5, 0.5, 0.0)), expected))
    assert names.count("multiply") > 6


def test_pytorchs_gradients_and_transforms(product):
    a, b, expected = product
    assert torch.vmap(invariant, (0, None))(a[:20], b).equal(expected[:20])
    compiled = torch.compile(lambda x: gemm.matmul(x, b, batch_invariant=True), backend="aot_eager", fullgraph=True)
    assert compiled(a[:5]).equal(expected[:5])
    x = full((9, N)).requires_grad_()
    invariant(x, b.T).backward(a[:9])
    assert x.grad.equal(expected[:9])


@pytest.mark.parametrize("allows_tf32", [False, True])
def test_pytorchs_switch_hands_nothing_back(product, allows_tf32):
    a, b, expected = product
    v, zeros, column = b[:, 0], full((N,), 0), invariant(a, b[:, 0])
    with gemm.torch.enabled(batch_invariant=True), bench.tf32(allows_tf32), gemm.report() as report:
        assert (a[:2] @ b).equal(expected[:2])
        assert torch.mm(a[:2], b, out=full((0,))).equal(expected[:2])
        assert (a[3] @ b).equal(expected[3])
        assert torch.nn.functional.linear(a[:1], b.T, zeros).equal(expected[:1])
        assert torch.bmm(a[:4, None], b.expand(4, K, N)).equal(expected[:4, None])
        assert torch._addmm_activation(zeros, a[:2], b).equal(expected[:2].relu())
        assert torch.addbmm(zeros, a[None, :2], b[None]).equal(expected[:2])
        assert (a[:5] @ v).equal(column[:5])
        assert torch.addmv(column[:5], a[:5], v).equal(2 * column[:5])
        assert torch.mv(a[:5], v, out=full((5,))).equal(column[:5])
        assert all(dot(a[4], v).equal(column[4]) for dot in (torch.matmul, torch.dot, torch.vdot))
    assert [row.taken for row in report.rows] == [True] * len(report.rows)


def test_pytorch_keeps_other_vectors_and_its_own_errors():
    x = full((6, 6))
    with gemm.torch.enabled(batch_invariant=True):
        assert x.double() @ x[0].double() @ x[0].double() == 36
        for wrong in (lambda: x.dot(x), lambda: x[0].dot(x[0, :5]), lambda: x.mv(x), lambda: x.mv(x[0].double())):
            with pytest.raises(RuntimeError):
                wrong()


def test_a_switch_is_invariant_while_any_reason_asks_for_it():
    x, counts = full((6, 6)), []

    def count():
        with launches() as names:
            assert (x @ x @ x[0] == 36).all()
        counts.append(names.count("multiply"))

    with gemm.torch.enabled():
        count()
        gemm.torch.enable(batch_invariant=True)
        with gemm.torch.enabled():
            count()
        gemm.torch.disable()
        count()
    assert counts == [0, 2, 0]
    with pytest.raises(TypeError, match="True or False"):
        gemm.torch.enable(batch_invariant="yes")
    assert not gemm.torch.is_enabled()


def test_cupys_switch(product):
    cupy, expected = optional("cupy"), product[2].cpu().numpy()
    a, b = cupy.asarray(normal(600, K)), cupy.asarray(normal(K, N))
    with gemm.cupy.enabled(), gemm.cupy.enabled(batch_invariant=True), gemm.report() as report:
        for rows in (0, slice(3), slice(100)):
            for result in (a[rows] @ b, a[rows].dot(b), cupy.tensordot(a[rows], b, ([-1], [0]))):
                np.testing.assert_array_equal(result.get(), expected[rows], strict=True)
        assert (a[0, :4] @ a[0, :4]).shape == ()
    assert all(row.taken for row in report.rows)


def test_jax_and_its_switch(product):
    jax, expected = optional("jax"), product[2].cpu().numpy()
    optional("gemm.frameworks.jax.switch")._register("cpu")
    a, b = jax.numpy.asarray(normal(600, K)), jax.numpy.asarray(normal(K, N))
    np.testing.assert_array_equal(jax.jit(invariant)(a[2], jax.numpy.stack([b] * 3)), expected[[2] * 3])
    np.testing.assert_array_equal(jax.vmap(invariant, (0, None))(a[:5], b), expected[:5])
    np.testing.assert_array_equal(jax.grad(lambda x: (invariant(x, b.T) * a[:4]).sum())(a[:4, :N]), expected[:4])
    crossed = b.reshape(11, 100, N).transpose(1, 0, 2)
    function = jax.jit(lambda x: jax.numpy.einsum("mij,jin->mn", x.reshape(-1, 11, 100), crossed))
    with gemm.jax.enabled(batch_invariant=True):
        np.testing.assert_array_equal(a[:3] @ b, expected[:3])
        np.testing.assert_array_equal(function(a[:2]), function(a)[:2])
