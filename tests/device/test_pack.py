import numpy as np
import pytest
from kernels import WIDEST, every_kernel, multiply
from support import REAL_GPU, error_over_bound, integers, normal, on_tensor_cores, optional
from tensors import DEVICE, cuda, on_host, stall, stored, torch

import gemm


@every_kernel
@pytest.mark.parametrize("letter", "NT")
@pytest.mark.parametrize("k", [5, 100, 333])
def test_a_packed_operand_gives_the_arrays_bits(kernel, letter, k):
    for b in (normal(k, 301), np.eye(k, 301, dtype="f")):
        b = stored(cuda(b), letter)
        packed = gemm.pack(b)
        for a in (cuda(normal(2, 150, k)), torch.eye(k, device=DEVICE)):
            if kernel in ("default", "ieee", "bf16x6"):  # the choice of kernel may differ
                assert error_over_bound(*(x.cpu().numpy() for x in (multiply(kernel, a, packed), a, b))) <= 1
            else:
                assert multiply(kernel, a, packed, split_k=2).equal(multiply(kernel, a, b, split_k=2))


@on_tensor_cores
@pytest.mark.parametrize("precision", ["bf16x6", "f16x3"])
@pytest.mark.parametrize("k", [100, 333])
def test_either_split_serves_either_precision(precision, k):
    a, b, options = (
        cuda(normal(150, k)),
        cuda(normal(k, 301)),
        {"precision": precision, "tile": WIDEST, "split_k": 1},
    )
    assert gemm.matmul(a, gemm.pack(b), **options).equal(gemm.matmul(a, b, **options))


def test_it_is_a_snapshot_of_bounded_size():
    a, b = cuda(integers(600, 1024)), cuda(integers(1024, 2048))
    before = torch.cuda.memory_allocated()
    packed = gemm.pack(b)
    assert packed.nbytes <= (torch.cuda.memory_allocated() - before if REAL_GPU else packed.nbytes) < 2.6 * b.nbytes
    expected = a @ b
    b.zero_()
    for _ in range(2):
        assert gemm.matmul(a, packed).equal(expected)


def test_gradients_reach_the_other_operand():
    a, b = cuda(integers(6, 300)).requires_grad_(), cuda(integers(300, 70))
    gemm.matmul(a, gemm.pack(b)).sum().backward()
    assert a.grad.equal(b.sum(1).expand(6, 300))


def test_cupy():
    cupy = optional("cupy")
    a, b = integers(200, 300), integers(300, 600)
    np.testing.assert_array_equal(
        gemm.matmul(cupy.asarray(a), gemm.pack(cupy.asarray(b)[:, ::-2])).get(), a @ b[:, ::-2]
    )


def test_pinned_host_memory_is_read_before_pack_returns():
    b = on_host(cuda(integers(64, 64)), pinned=True)
    expected = b.clone()
    gemm.pack(b)
    stall(0)
    packed = gemm.pack(b)
    b.zero_()
    assert gemm.matmul(on_host(cuda(np.eye(64))), packed).equal(expected)
