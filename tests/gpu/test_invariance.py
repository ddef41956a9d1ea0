"""Contract point 9, in the kernels."""

import pytest
from kernels import HOPPER, TILES
from support import on_tensor_cores
from tensors import full, stored, torch

import gemm
from gemm.dispatch.choice import MAX_WORKSPACE
from gemm.kernels.ampere import mma
from gemm.tuning.bench import error_of, normal
from gemm.tuning.data import DATA


def bits(a, b, **options):
    return gemm.matmul(a, b, batch_invariant=True, **options).view(torch.int32)


def odd_operands(m, n, k):
    """Bands of rows and columns that would each make a kernel sum in another way."""
    torch.manual_seed(k)
    a, b = normal(m, k), normal(n, k)
    for x in (a, b):
        x[:40] = x[:40].abs()
        x[40:50] *= torch.rand_like(x[40:50]) < 2 / k
        x[50:55, k // 8 :], x[55:60, : -k // 8], x[60] = 0, 0, 0
        x[70] *= 2.0**-125
        x[140] *= 1e30
        x[141, k // 2], x[142, 0] = torch.inf, torch.nan
    return a, b.T


FAMILIES = [
    pytest.param([gemm.tiles()[i] for i in (4, 9, 13, 19)], id="simt"),
    pytest.param(TILES, id="tensor cores", marks=on_tensor_cores),
]
if HOPPER:  # as on Blackwell
    FAMILIES.append(pytest.param(mma.TILES[::7], id="mma"))


@pytest.mark.parametrize("tiles", FAMILIES)
@pytest.mark.parametrize("layout", ["NT", "TN"])
def test_every_tile_of_a_family_gives_the_same_bits(tiles, layout):
    for k, split_k in ((5, 1), (100, 1), (136, 2), (200, 1), (300, 1), (1000, 3), (1000, 11), (9000, 1), (9000, 2)):
        a, b = (stored(x.contiguous(), t) for x, t in zip(odd_operands(301, 270, k), layout, strict=True))
        first, *others = (bits(a, b, tile=tile, split_k=split_k) for tile in tiles)
        assert not [str(tile) for tile, x in zip(tiles[1:], others, strict=True) if not x.equal(first)], (k, split_k)


@pytest.mark.parametrize(("n", "k"), [(1, 5000), (10, 64), (768, 768), (256, 7168), (1001, 333), (4096, 4096)])
def test_a_row_has_the_same_bits_at_every_height_and_position(n, k):
    torch.manual_seed(0)
    a, b = normal(4096, k), normal(n, k).T
    whole = bits(a, b)
    assert error_of(whole.view(torch.float32), a.double() @ b.double()) < 1e-6
    for m in range(1, 4096, 1 if n == 768 else 61):
        start = m * 37 % (4097 - m)
        assert bits(a[start : start + m], b).equal(whole[start : start + m]), m


@pytest.mark.parametrize("k", [40, 128, 200, 1000])
def test_no_other_row_has_any_say(k):
    a, b = odd_operands(300, 300, k)
    expected = bits(a, b)
    for row in (0, 45, 52, 57, 70, 140, 141, 299):
        for others in (abs(normal(300, k)), full((300, k), 0), full((300, k), "inf"), b.T.clone()):
            others[row] = a[row]
            assert bits(others, b)[row].equal(expected[row]), row
        assert bits(a[row], b).equal(expected[row]), row


@pytest.mark.parametrize("data", ["normal", "positive"])
def test_a_gram_matrix_is_summed_as_any_other(data):
    for side, k in ((300, 100), (300, 600), (2048, 512)):
        x = DATA[data][0](normal(side, k))
        assert bits(x, x.T)[:100].equal(bits(x[:100], x.T))


def test_a_result_whose_slices_would_take_gigabytes():
    a, b = normal(150_000, 2048), normal(2048, 512)
    plan = gemm.plan(150_000, 512, 2048, batch_invariant=True)
    assert 4 * plan.split_k * 150_000 * 512 > MAX_WORKSPACE > plan.workspace_size
    rows = torch.arange(149_999, 0, -499, device="cuda")
    assert bits(a, b)[rows].equal(bits(a[rows], b))


def test_a_routed_network_gives_the_same_logits_at_any_batch_size():
    torch.manual_seed(0)
    nn, x = torch.nn, normal(700, 512)
    model = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.LayerNorm(2048), nn.Linear(2048, 1000)).cuda()
    with torch.no_grad():
        assert not model(x[:1]).equal(model(x)[:1])
        with gemm.torch.enabled(batch_invariant=True):
            whole = model(x)
            assert all(model(x[:m]).equal(whole[:m]) for m in (1, 2, 17, 300))
            assert model(x[5]).equal(whole[5])
