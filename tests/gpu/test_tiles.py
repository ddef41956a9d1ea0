"""Each tile and layout is exact on integers, at sizes that are no multiple of it."""

import pytest
from kernels import OWN, TILES
from support import integers, on_tensor_cores
from tensors import cuda, full, stored, torch

import gemm
from gemm.problem.problem import TRANSPOSES

SMALL = [
    "small_128x4x4x4",
    "small_128x2x2x4",
    "small_2x32x32x32",
    "small_1x64x64x8",
    "small_1x1x32x128",
    "small_1x512x2x8",
    "small_1x1x1x2048",
]


def check(layout, sizes, **options):
    for batch, m, n, k, split_k in sizes:
        a, b = cuda(integers(batch, m, k)), cuda(integers(batch, k, n, seed=1))
        out = gemm.matmul(
            stored(a, layout[0]), stored(b, layout[1]), out=full((batch, m, n), "nan"), split_k=split_k, **options
        )
        assert out.equal((a.double() @ b.double()).float()), (batch, m, n, k)


@pytest.mark.parametrize("layout", TRANSPOSES)
@pytest.mark.parametrize("tile", gemm.tiles(), ids=str)
def test_simt(tile, layout):
    m, n, k = tile.threadblock
    check(
        layout,
        [
            (1, m + 1, n - 1, k + 1, 1),
            (2, m - 1, n + 1, k - 1, 1),
            (1, 100, 256, 256, 1),
            (3, 301, 517, 203, 3),
            (1, 70, 70, 12301, 1),
            (2, m + 4, 2 * n - 4, 8 * 1100, 2),  # these two load vectors
            (1, 12, 4, 8, 1),
        ],
        tile=tile,
    )


@pytest.mark.parametrize("layout", TRANSPOSES)
@pytest.mark.parametrize("tile", SMALL)
def test_small(tile, layout):
    check(
        layout,
        [(131, 3, 3, 3, 1), (5, 33, 31, 129, 1), (2, 64, 32, 4100, 3), (300, 4, 4, 4, 1), (2, 9, 9, 12301, 1)],
        tile=tile,
    )


@on_tensor_cores
@pytest.mark.parametrize("layout", TRANSPOSES)
@pytest.mark.parametrize("tile", TILES, ids=str)
def test_tensor(tile, layout):
    sizes = [
        (1, 129, 127, 33, 1),
        (3, 301, 517, 259, 2),
        (1, 100, 256, 256, 1),
        (2, 2200, 2052, 320, 1),
        (200, 60, 12, 300, 1),
    ]
    check(layout, sizes[:1], tile=tile)
    check(layout, sizes[1:], tile=f"{tile} (guarded)" if tile.presplit else tile)


@on_tensor_cores
@pytest.mark.parametrize("layout", TRANSPOSES)
def test_f16x3_on_small_integers(layout):
    check(layout, [(1, 129, 127, 33, 1), (3, 301, 517, 259, 2)], precision="f16x3", tile=f"{OWN}_128x128_packed")


def test_a_named_tile_is_the_kernel_that_runs():
    tile = gemm.tiles()[7]
    a = full((1000, 1000))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        gemm.matmul(a, a, tile=tile)
        torch.cuda.synchronize()
    names = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
    assert names == [f"gemm_multiply_simt_{tile}_NN"]
