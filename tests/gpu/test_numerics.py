"""The float32 contract."""

import model
import numpy as np
import pytest
from kernels import TILES, WIDEST, every_kernel, multiply
from support import error_over_bound, normal, on_tensor_cores
from tensors import cuda, full, stored, torch

import gemm
from gemm.tuning.bench import error_of
from gemm.tuning.data import DATA

INF, NAN, LARGEST = np.inf, np.nan, np.finfo(np.float32).max


def product(kernel, a, b):
    return multiply(kernel, cuda(a), cuda(b)).cpu().numpy()


def dot(kernel, xs, ys):
    """With zeros up to a k at which the guard applies."""
    a, b = np.zeros((1, 256), np.float32), np.zeros((256, 1), np.float32)
    a[0, : len(xs)], b[: len(ys), 0] = xs, ys
    return product(kernel, a, b)[0, 0]


@every_kernel
def test_permutations_copy_exactly(kernel):
    permutation = np.eye(256, dtype="f")[np.random.default_rng(0).permutation(256)]
    every_exponent = np.random.default_rng(1).integers(0, 0x7F800000, (256, 40)).astype(np.uint32).view("f")
    for values in (
        np.full((256, 40), 2049, "f"),
        np.full((256, 40), 1 + 2.0**-23, "f"),
        normal(256, 40),
        normal(256, 40) * 2.0**-115,
        every_exponent,
    ):
        np.testing.assert_array_equal(product(kernel, permutation, values), values[permutation.argmax(1)])
        np.testing.assert_array_equal(product(kernel, values.T, permutation.T), values[permutation.argmax(1)].T)


@every_kernel
def test_special_values(kernel):
    signalling = np.array([0x7F800001], np.uint32).view("f")
    for xs, ys, expected in [
        ([INF], [1], INF),
        ([INF], [0], NAN),
        ([INF, INF], [1, -1], NAN),
        ([-INF, 3], [2.0**-140, 3], -INF),
        (signalling, [1], NAN),
        ([LARGEST], [0.5], LARGEST / 2),
        ([LARGEST], [2], INF),
        ([2.0**-140], [2.0**100], 2.0**-40),
        ([2.0**-140, 1], [2.0**127, 2.0**-13], 2.0**-12),
        ([2.0**-74], [2.0**-75], 2.0**-149),
        ([2.0**100, 1 + 2.0**-23], [0, 2.0**-100], (1 + 2.0**-23) * 2.0**-100),
    ]:
        np.testing.assert_array_equal(dot(kernel, xs, ys), np.float32(expected), str((xs, ys)))
        np.testing.assert_array_equal(dot(kernel, ys, xs), np.float32(expected), str((ys, xs)))


@every_kernel
def test_a_special_value_touches_only_its_row_or_column(kernel):
    a, b = normal(200, 300), normal(300, 150)
    a[17, 5], a[130, 299], b[44, 140], b[3, 2] = INF, NAN, -INF, 1e30
    result = product(kernel, a, b)
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None].astype(float) * b).sum(1)
    special = ~np.isfinite(expected)
    np.testing.assert_array_equal(result[special], expected[special])
    rows, cols = np.isfinite(a).all(1), np.isfinite(b).all(0)
    assert error_over_bound(result[rows][:, cols], a[rows], b[:, cols]) <= 1


@every_kernel
@pytest.mark.parametrize("k", [1, 2, 7, 64, 300])
def test_every_element_is_within_the_bound(kernel, k):
    a, b, rng = normal(140, k), normal(k, 130), np.random.default_rng(k)
    spread = np.exp2(rng.integers(-15, 16, k)).astype("f")
    outliers, softmax = a.copy(), np.exp(30 * (a - a.max(1, keepdims=True)))
    outliers[:, 0], outliers[::3] = 1e20, 0
    for x, y in [
        (a, b),
        (abs(a), abs(b)),
        (a * spread, b / spread[:, None]),
        (a * 2.0**-126, b * 2.0**120),
        (a * 2.0**50, b * 2.0**50),
        (outliers, b * (np.arange(k) > 0)[:, None]),
        (softmax, b),
    ]:
        assert error_over_bound(product(kernel, x, y), x, y) <= 1


@every_kernel
def test_operands_at_the_guards_edge(kernel):
    for seed in range(100 if kernel == "guarded" else 5):
        a, b = model.nasty(seed)
        assert error_over_bound(product(kernel, a, b), a, b) <= 1, seed
        a, b = model.nasty_integers(seed)
        if (abs(a).astype(float) @ abs(b)).max() < 2**23:
            np.testing.assert_array_equal(product(kernel, a, b), a @ b)


@every_kernel
@pytest.mark.parametrize("data", ["huge", "missing", "nan-column", "inf-column", "huge-column", "min-column"])
def test_data_that_is_special_or_huge_throughout(kernel, data):
    torch.manual_seed(0)
    for layout, (m, n, k) in (("NN", (301, 517, 259)), ("TT", (130, 260, 1000))):
        a, b = (
            stored(draw(full(shape)), t) for draw, shape, t in zip(DATA[data], ((m, k), (k, n)), layout, strict=True)
        )
        assert error_of(multiply(kernel, a, b), a.double() @ b.double()) < 1e-6


@on_tensor_cores
@pytest.mark.parametrize("tile", TILES, ids=str)
def test_an_infinity_changes_no_bit_of_another_row_or_column(tile):
    a, b = cuda(normal(301, 259)), cuda(normal(259, 517))
    expected = gemm.matmul(a, b, tile=f"{tile} (bf16x6)")
    a[17, 5], b[200, 400] = INF, -INF
    expected[17], expected[:, 400] = (a[17, :, None] * b).sum(0), (a * b[:, 400]).sum(1)
    torch.testing.assert_close(gemm.matmul(a, b, tile=f"{tile} (bf16x6)"), expected, rtol=0, atol=0, equal_nan=True)


@on_tensor_cores
def test_the_gpu_decides_as_the_model_does():
    decisions = set()
    for a, b in [
        *map(model.nasty, range(60)),
        (normal(200, 300), normal(300, 70)),
        (normal(200, 300) + 0.5, normal(300, 70) + 0.5),
        (normal(200, 300) + 1, normal(300, 70) + 1),
        (normal(200, 300) * 1e4, normal(300, 70) * 1e4),
    ]:
        allowed = model.guard_allows(a, b)
        decisions.add(allowed)
        expected = gemm.matmul(cuda(a), cuda(b), tile=f"{WIDEST} ({'f16x3' if allowed else 'bf16x6'})")
        assert multiply("guarded", cuda(a), cuda(b), split_k=1).equal(expected)
    assert decisions == {True, False}


@on_tensor_cores
def test_each_replay_of_a_graph_decides_anew():
    a, b, graph = cuda(normal(512, 512)), cuda(normal(512, 512, seed=1)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = multiply("guarded", a, b)
    for _ in range(2):
        a.normal_()
        graph.replay()
        assert out.equal(gemm.matmul(a, b, tile=f"{WIDEST} (f16x3)"))
        a.copy_(torch.eye(512))
        graph.replay()
        assert out.equal(b)


@on_tensor_cores
def test_the_default_keeps_the_contract_where_it_is_guarded():
    assert gemm.plan(4096, 4096, 4096).precision == "float32"
    a, eye = torch.randn(4096, 4096, device="cuda"), torch.eye(4096, device="cuda")
    assert gemm.matmul(a, eye).equal(a)
    assert gemm.matmul(eye, a).equal(a)
    whole = torch.randint(1, 20, (4096, 4096), device="cuda").float()
    whole[:, 0], whole[0] = 2049, 2049
    assert gemm.matmul(whole, whole)[1:, 1:].equal((whole.double() @ whole.double()).float()[1:, 1:])


@on_tensor_cores
@pytest.mark.parametrize("data", ["normal", "positive", "relu", "sparse", "wide"])
def test_frobenius_error_stays_near_cublas(data):
    torch.manual_seed(0)
    sizes = [(256, 256, 2**bits) for bits in range(6, 21, 2)] + [
        (8, 4096, 8192),
        (16, 16, 2**20),
        (1024, 1024, 40000),
        (2048, 1024, 8192),
        (4096, 4096, 16384),
    ]
    for m, n, k in sizes:
        a, b = DATA[data][0](torch.empty(m, k, device="cuda")), DATA[data][1](torch.empty(k, n, device="cuda"))
        exact = a.double() @ b.double()
        limit = max(1.25 * error_of(a @ b, exact), 2**-22)
        for kernel in ("bf16x6", "guarded", "tensor"):
            assert error_of(multiply(kernel, a, b), exact) <= limit, (kernel, m, n, k)


@on_tensor_cores
def test_unguarded_f16x3_is_accurate_at_any_scale():
    a, b = normal(130, 100), normal(100, 70)
    for x, y in ((a, b), (a * 2.0**-130, b * 2.0**100), (a * 2.0**120, b * 2.0**-110)):
        assert error_over_bound(gemm.matmul(x, y, precision="f16x3"), x, y) <= 1
