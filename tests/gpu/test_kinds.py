"""Each kind of array, alone and mixed."""

import gc

import numpy as np
import pytest
from kernels import cuda, full, torch
from support import integers, optional

import gemm

A, B = integers(70, 300), integers(300, 90)


class OnlyDlpack:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


class OnlyInterface:
    def __init__(self, x, **changes):
        self.owner, self.__cuda_array_interface__ = x, x.__cuda_array_interface__ | changes


@pytest.mark.parametrize("wrap", [OnlyDlpack, OnlyInterface])
def test_an_unknown_kind_gives_an_array_with_both_protocols(wrap):
    result = gemm.matmul(wrap(cuda(A)), wrap(cuda(B.T.copy()).T))
    views = torch.from_dlpack(result), torch.as_tensor(OnlyInterface(result), device="cuda")
    np.testing.assert_array_equal(gemm.matmul(result, wrap(cuda(B.T))).to_numpy(), A @ B @ B.T)
    del result
    gc.collect()
    gemm.matmul(wrap(cuda(-A)), wrap(cuda(B)))
    for view in views:
        np.testing.assert_array_equal(view.cpu(), A @ B)


def test_host_arrays_come_back_as_their_kind():
    assert gemm.matmul(torch.tensor(A), B).equal(torch.tensor(A @ B))
    np.testing.assert_array_equal(gemm.matmul(OnlyDlpack(A), np.asfortranarray(B)[:, ::2]), A @ B[:, ::2])


def test_a_read_only_out_is_refused():
    out = full((70, 90))
    with pytest.raises(ValueError, match="read-only"):
        gemm.matmul(cuda(A), cuda(B), out=OnlyInterface(out, data=(out.data_ptr(), True)))


def test_cupy_uses_its_current_stream_and_pool():
    cupy = optional("cupy")
    a, b, side = cupy.zeros((70, 300), "f"), cupy.asarray(B), cupy.cuda.Stream(non_blocking=True)
    gemm.matmul(a, b)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
        torch.cuda._sleep(100_000_000)
    before = cupy.get_default_memory_pool().used_bytes()
    with side:
        a.fill(1)
        results = [gemm.matmul(a, b)]
    assert cupy.get_default_memory_pool().used_bytes() > before
    results.append(gemm.matmul(a, b, stream=side, split_k=2))
    side.synchronize()
    for result in results:
        np.testing.assert_array_equal(result.get(), np.ones((70, 300), "f") @ B)


def test_mixed_kinds_wait_for_each_others_streams():
    cupy = optional("cupy")
    a, b, out, side = cupy.asarray(A), full((300, 90), 0), full((70, 90)), torch.cuda.Stream()
    gemm.matmul(a, b, out=out)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000_000)
        b.fill_(1)
        total = gemm.matmul(a, b, out=out).sum().item()
    assert total == A.sum() * 90


def test_numba_arrays_use_their_own_stream():
    numba = optional("numba.cuda")
    side = numba.stream()
    a, b, out = (numba.to_device(x, side) for x in (A, B, np.zeros((70, 90), "f")))
    result = gemm.matmul(a, b)
    assert result.__cuda_array_interface__["stream"] == a.__cuda_array_interface__["stream"]
    assert gemm.matmul(a, b, out=out) is out
    for array in (numba.as_cuda_array(result), out):
        np.testing.assert_array_equal(array.copy_to_host(), A @ B)
