"""PyTorch's own products with gemm.torch enabled."""

import pytest
from support import ROOT, on_real_gpu, on_tensor_cores, python
from tensors import DEVICE, full, launches, torch

import gemm
from gemm.dispatch import choice

pytestmark = on_tensor_cores


def randn(*shape):
    return torch.randn(shape, device=DEVICE)


def our_launches(function):
    with launches() as names:
        function()
    return names.count("multiply")


def test_products_are_routed_only_while_enabled():
    a, batch, layer = randn(1024, 1024), randn(8, 256, 256), torch.nn.Linear(1024, 1024, device=DEVICE)
    calls = [
        (lambda: a @ a, 1),
        (lambda: torch.addmm(a, a, a, out=torch.empty_like(a)), 1),
        (lambda: torch.einsum("bij,bkj->bik", batch, batch), 1),
        (lambda: torch.baddbmm(batch, batch, batch, beta=2), 1),
        (lambda: layer(a).square().sum().backward(), 2),
        (lambda: a.clone().addmm_(a, a), 1),
        (lambda: batch.clone().baddbmm_(batch, batch), 1),
        (lambda: torch.addbmm(batch[0], batch, batch), 1),
        (lambda: batch[0, :4, :4].clone().addbmm_(batch[:, :4], batch[..., :4]), 1),
        (lambda: torch._addmm_activation(a[0], a, a), 1),
        (lambda: a.double() @ a.double(), 0),
    ]
    with gemm.torch.enabled():
        with gemm.torch.enabled():
            pass
        assert [our_launches(call) for call, _ in calls] == [count for _, count in calls]
    assert our_launches(calls[0][0]) == 0


def test_short_products_and_vectors_are_left_before_any_kernel_is_chosen(monkeypatch):
    monkeypatch.setattr(choice, "choose", lambda *_: pytest.fail("a kernel was chosen"))
    x, weights, query, keys = randn(1, 768), randn(3072, 768), randn(96, 1, 64), randn(96, 2000, 64)
    calls = [lambda: torch.nn.functional.linear(x, weights, weights[:, 0]), lambda: query @ keys.mT, lambda: x.T @ x]
    expected = [call() for call in calls]
    with gemm.torch.enabled():
        assert all(call().equal(theirs) for call, theirs in zip(calls, expected, strict=True))


def test_many_tiny_matrices_are_not_short():
    rotations = randn(10_000, 3, 3)
    with gemm.torch.enabled():
        assert our_launches(lambda: rotations @ rotations) == 1


def test_a_user_who_allows_tf32_keeps_it():
    a = randn(1024, 1024)
    torch.set_float32_matmul_precision("high")
    try:
        expected = a @ a
        with gemm.torch.enabled():
            assert (a @ a).equal(expected)
    finally:
        torch.set_float32_matmul_precision("highest")


@on_real_gpu
def test_transformer_gradients_are_as_near_float64_as_pytorchs():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(
        512, 8, 2048, dropout=0, activation="gelu", batch_first=True, device=DEVICE
    )
    x, target = randn(8, 256, 512), randn(8, 256, 512)

    def gradients(dtype):
        loss = (layer.to(dtype)(x.to(dtype)) - target).square().sum()
        return torch.cat([grad.flatten() for grad in torch.autograd.grad(loss, list(layer.parameters()))]).double()

    theirs = gradients(torch.float32)
    with gemm.torch.enabled():
        ours = gradients(torch.float32)
    exact = gradients(torch.float64)
    assert not ours.equal(theirs)
    assert (ours - exact).norm() <= 1.25 * (theirs - exact).norm()


@on_real_gpu
def test_inductor_with_cuda_graphs():
    a = randn(512, 512)
    compiled = torch.compile(lambda x: gemm.matmul(x, x).relu() @ x, fullgraph=True, mode="reduce-overhead")
    with gemm.torch.enabled():
        for _ in range(3):
            torch.testing.assert_close(compiled(a.normal_()), (a @ a).relu() @ a)


@on_real_gpu
def test_two_ranks_over_gloo(tmp_path):
    done = python(
        "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')",
        ROOT / "tests/data/two_ranks.py",
        tmp_path / "store",
        GLOO_SOCKET_IFNAME="lo",
    )
    assert done.stdout.count("agrees") == 2


def test_alpha_zero_gets_pytorchs_answer_to_a_nan():
    a, bias = randn(512, 512).fill_(torch.nan), randn(512)
    expected = torch.addmm(bias, a, a, alpha=0)
    with gemm.torch.enabled(), launches() as names:
        torch.testing.assert_close(torch.addmm(bias, a, a, alpha=0), expected, equal_nan=True, rtol=0, atol=0)
    assert not names


@pytest.mark.parametrize("side", [4, 520], ids=["left to PyTorch", "taken"])
def test_a_freed_storage_is_an_error_and_the_next_call_works(side):
    a, freed = full((side, side)), full((side, side))
    lower = freed[1:]
    with gemm.torch.enabled():
        assert (a @ freed == side).all()
        freed.untyped_storage().resize_(0)
        with pytest.raises(ValueError, match="storage of 0"):
            a @ freed
        with pytest.raises(ValueError, match="storage of 0"):
            a[:, 1:] @ lower
        with pytest.raises(ValueError, match="storage of 0"):
            torch.mm(a, a, out=freed)
        assert (a @ a == side).all()


def test_threads_may_switch_while_others_multiply():
    code = f"""
import sys, torch, gemm
from gemm.dispatch import worth
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
small, large = (torch.ones(side, side, device="{DEVICE}") for side in (8, 128))
worth.LEAST_FLOPS = 2**20

def work(thread):
    for _ in range(100):
        with gemm.torch.enabled() if thread % 2 else torch.no_grad():
            assert gemm.torch.is_enabled() or not thread % 2
            assert (small @ small == 8).all() and (large @ large == 128).all()

with ThreadPoolExecutor(6) as pool:
    list(pool.map(work, range(6)))
print(gemm.torch.is_enabled())
with gemm.torch.enabled():
    pass
print("torch/switch.py" in torch._C._dispatch_dump("aten::mm"))
"""
    assert python(code).stdout == "False\nFalse\n"


def test_enable_makes_no_context_and_leaves_the_process_free_to_fork():
    code = """
import gemm, torch
from cuda.bindings import driver
from gemm.runtime import device
gemm.torch.enable()
print(device.device_count.cache_info().currsize, torch.cuda.is_initialized())
driver.cuInit(0)
print(driver.cuDevicePrimaryCtxGetState(0)[2])
"""
    assert python(code).stdout == "0 False\n0\n"


def test_a_tensor_subclass_is_routed_on_the_short_path_too(monkeypatch):
    a = full((512, 512)).as_subclass(type("Tagged", (torch.Tensor,), {}))
    with gemm.torch.enabled():
        assert our_launches(lambda: a @ a) == 1
        monkeypatch.delattr("gemm.calls.offers.Call")
        assert (a @ a == 512).all()
