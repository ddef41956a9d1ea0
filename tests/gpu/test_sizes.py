"""Sizes past 32-bit offsets and past grid limits."""

import pytest
from kernels import OWN, every_kernel, multiply
from support import on_tensor_cores
from tensors import full, torch

import gemm

pytestmark = pytest.mark.xdist_group("memory")
SIDE = 46341  # its square passes 2^31


@pytest.fixture(autouse=True)
def room():
    if torch.cuda.get_device_properties(0).total_memory < 36 << 30:
        pytest.skip("needs 36 GiB of GPU memory")
    yield
    torch.cuda.empty_cache()


def is_all(x, value):
    return all(extreme == value for extreme in torch.aminmax(x))


@every_kernel
def test_arrays_past_two_to_the_31_elements(kernel):
    big = full((SIDE, SIDE), "nan")
    assert is_all(multiply(kernel, full((SIDE, 1)), full((1, SIDE)), out=big), 1)
    big[-1, -1] = 2
    options = {"split_k": 12} if "tensor" in kernel else {}
    for result in (
        multiply(kernel, big, full((SIDE, 2)), **options),
        multiply(kernel, full((2, SIDE)), big, **options).T,
    ):
        assert is_all(result[:-1], SIDE)
        assert is_all(result[-1], SIDE + 1)
    far_apart = big.as_strided((2, 4, 4), (2**31 + 1, 4, 1))
    far_apart[1] = 3
    assert multiply(kernel, far_apart, far_apart)[:, 0, 0].tolist() == [4, 36]


@on_tensor_cores
def test_a_workspace_past_two_to_the_31_elements():
    assert gemm.plan(16384, 16384, 640, tile=f"{OWN}_128x128", split_k=10).workspace_size > 2**33
    assert is_all(gemm.matmul(full((16384, 640)), full((640, 16384)), tile=f"{OWN}_128x128", split_k=10), 640)


@every_kernel
def test_grids_past_65535(kernel):
    a = torch.arange(65537 * 4, device="cuda").remainder(97).float().view(-1, 2, 2)
    assert multiply(kernel, a, a).equal((a[..., None] * a[:, None]).sum(2))
    wide = 65535 * 128 + 1
    assert is_all(multiply(kernel, full((2, 4)), full((4, wide)), c=full((2, wide))), 5)
    assert is_all(multiply(kernel, full((wide, 4)), full((4, 2)), c=full((wide, 2))), 5)
