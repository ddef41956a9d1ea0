"""Each routed operator of PyTorch's, with the switch on against the switch off."""

import random
from unittest import mock

import pytest
from support import REAL_GPU, on_real_gpu, on_tensor_cores, outcome
from tensors import DEVICE, launches, torch

import gemm
from gemm.dispatch import worth
from gemm.frameworks.torch import routing

pytestmark = on_tensor_cores
taken_or_left = pytest.mark.parametrize("least", [0, worth.LEAST_FLOPS], ids=["taken", "left to PyTorch"])


def randn(*shape):
    return torch.randn(shape, device=DEVICE)


def fresh(x):
    """A copy with the same strides, which an operator may write to."""
    if not torch.is_tensor(x):
        return x
    return x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())


def run(function, arguments, options):
    """The result or the error, and what has become of each tensor."""
    arguments, options = list(map(fresh, arguments)), {name: fresh(x) for name, x in options.items()}
    result, tensors = outcome(function, *arguments, **options), [*arguments, *options.values()]
    return result, [x is result for x in tensors], [x for x in tensors if torch.is_tensor(x)]


def assert_agree(cases):
    expected = [run(*case) for case in cases]
    with gemm.torch.enabled(), gemm.report() as report:
        for case, (theirs, their_identities, their_tensors) in zip(cases, expected, strict=True):
            ours, identities, tensors = run(*case)
            assert identities == their_identities
            if isinstance(theirs, str):
                assert ours == theirs
            else:
                torch.testing.assert_close(
                    [ours, *tensors], [theirs, *their_tensors], atol=1e-4, rtol=1e-5, equal_nan=True
                )
    return {row.operator for row in report.rows if row.taken}


def samples():
    """Edge sizes, transposes, broadcast addends, zero factors, and calls that PyTorch refuses."""
    for batch, product, with_addend in (
        ((), torch.mm, torch.addmm),
        ((3,), torch.bmm, torch.baddbmm),
        ((0,), torch.bmm, torch.baddbmm),
    ):
        for m, n, k in (
            (0, 4, 3),
            (4, 3, 0),
            (1, 1, 1),
            (1, 5, 10),
            (5, 1, 10),
            (10, 5, 1),
            (5, 10, 7),
            (200, 130, 300),
        ):
            for a in (randn(*batch, m, k), randn(*batch, k, m).mT, randn(*batch, 1, k).expand(*batch, m, k)):
                b = randn(*batch, k, 2 * n)[..., ::2] if a.is_contiguous() else randn(*batch, k, n)
                yield product, (a, b), {}
                yield product, (a, b), {"out": randn(*batch, n, m).mT}
                yield product, (a, b), {"out": randn(0)}
                yield product, (a, randn(*batch, k + 1, n)), {}
                yield product, (a, b.double()), {}
                yield product, (a[None], b), {}
                yield with_addend, (randn(n) * torch.nan, a, b), {"beta": 0}
                for c in (randn(), randn(n), randn(m, 1), randn(*batch, m, n), randn(n + 2)):
                    yield with_addend, (c, a, b), {"alpha": 0.6, "beta": 2}
                    yield with_addend, (c, a, b), {"alpha": 0, "out": randn(*batch, m, n)}


@taken_or_left
def test_a_spread_of_samples_agrees(least, monkeypatch):
    monkeypatch.setattr(worth, "LEAST_FLOPS", least)
    assert bool(assert_agree(list(samples()))) == (not least)


def drawn(rng):
    """A call of any routed operator. One in four has something wrong or unusual."""

    def tensor(*shape):
        shape = [size + 1 if rng.random() < 0.01 else size for size in shape]
        order, step = rng.sample(range(len(shape)), len(shape)), rng.choice([1, 1, 1, 2])
        x = randn(*(shape[axis] for axis in order), step)[..., 0].permute([order.index(i) for i in range(len(shape))])
        return x.double() if rng.random() < 0.03 else x[None] if rng.random() < 0.01 else x

    name, _, overload = rng.choice(list(routing.OVERLOADS)).partition(".")
    m, n, k = (rng.choice([0, 1, 2, 3, 7, 7, 33, 33, 64, 64, 90, 90, 130]) for _ in range(3))
    batch = [rng.choice([0, 1, 2, 3, 5, 5])] if "bmm" in name else []
    shape, options = (m, n) if name.startswith("addbmm") else (*batch, m, n), {}
    arguments = [tensor(*batch, m, k), tensor(*batch, k, n)]
    if "add" in name:
        addend = rng.choice([shape] * 6 + [(), (n,), (n,), (m, 1)])
        arguments.insert(0, tensor(*shape if name == "addbmm_" else addend))  # which would resize it as it reads it
        options = {key: rng.choice([0, 1, -0.5, 2]) for key in ("alpha", "beta") if rng.random() < 0.4}
    if "activation" in name:
        options["use_gelu"] = REAL_GPU and rng.random() < 0.5  # the CPU's is another GELU
    if overload:
        options["out"] = tensor(*shape)
    return getattr(torch.Tensor if name.endswith("_") else torch, name), arguments, options


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@taken_or_left
def test_random_calls_agree(least, monkeypatch):
    monkeypatch.setattr(worth, "LEAST_FLOPS", least)
    rng = random.Random(0)
    torch.manual_seed(0)
    taken = assert_agree([drawn(rng) for _ in range(600)])
    assert taken == {f"aten::{name}" for name in routing.OVERLOADS if not least or name.startswith("addbmm")}


@pytest.mark.parametrize("use_gelu", [False, True])
@pytest.mark.parametrize("is_large", [False, True])
def test_an_activation_is_fused_into_a_large_product(use_gelu, is_large, monkeypatch):
    monkeypatch.setattr(routing, "LEAST_FUSED", 1024 * 512 + (not is_large))
    bias, x, weights = randn(512), randn(1024, 512) / 8, randn(512, 512).T
    x[3, 5], x[4, 6] = torch.nan, torch.inf
    plain = torch.addmm(bias.double(), x.double(), weights.double())
    expected = torch.nn.functional.gelu(plain, approximate="tanh") if use_gelu else plain.relu()
    with gemm.torch.enabled(), gemm.report() as report, launches() as steps:
        result = torch._addmm_activation(bias, x, weights, use_gelu=use_gelu)
    torch.testing.assert_close(result, expected.float(), equal_nan=True)
    assert (steps.count("multiply"), "activation" in report.rows[0].detail) == (1, is_large)
    if REAL_GPU:
        theirs = torch._addmm_activation(bias, x, weights, use_gelu=use_gelu)
        torch.testing.assert_close(result, theirs, atol=1e-4, rtol=1e-5, equal_nan=True)


def test_gradients_flow_through_the_operators_that_work_in_place():
    def gradients():
        torch.manual_seed(0)
        c, a, b = (randn(*shape).requires_grad_() for shape in ((300, 200), (5, 300, 600), (5, 600, 200)))
        total = (c + 1).addmm_(a[0], b[0], beta=2).addbmm_(a, b, alpha=0.5) + (a @ b).baddbmm_(a, b).sum(0)
        return torch.autograd.grad(total.square().mean(), (c, a, b))

    with gemm.torch.enabled():
        ours = gradients()
    torch.testing.assert_close(ours, gradients(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("lacks", ["workspace", "memory"])
def test_an_addbmm_too_large_to_join_comes_product_by_product(lacks, monkeypatch):
    c, a = randn(512, 512), randn(3, 512, 512)
    expected = torch.addbmm(c, a, a)
    if lacks == "workspace":
        monkeypatch.setattr(routing, "MAX_WORKSPACE", 1 << 20)
    else:
        monkeypatch.setattr(torch.Tensor, "flatten", mock.Mock(side_effect=torch.OutOfMemoryError))
    with gemm.torch.enabled(), gemm.report() as report:
        torch.testing.assert_close(torch.addbmm(c, a, a), expected, atol=1e-3, rtol=1e-5)
    assert [(row.operator, row.taken, row.calls) for row in report.rows] == [
        ("aten::addmm_", True, 3),
        ("aten::addbmm", False, 1),
    ]


@on_real_gpu
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_a_transformer_encoder_in_eval_mode(activation):
    layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, activation=activation, batch_first=True, device=DEVICE)
    encoder, x = torch.nn.TransformerEncoder(layer, 2).eval(), randn(16, 256, 512)
    with torch.no_grad():
        expected = encoder(x)
        with gemm.torch.enabled(), gemm.report() as report:
            torch.testing.assert_close(encoder(x), expected, atol=2e-5, rtol=1e-5)
    assert all(row.taken for row in report.rows)
    assert "aten::_addmm_activation" in {row.operator for row in report.rows}
