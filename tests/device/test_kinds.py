"""Each kind of array, alone and mixed."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest
from support import REAL_GPU, integers, on_real_gpu, optional
from tensors import cuda, full, new_stream, on, on_host, stall, synchronize, torch

import gemm

A, B = integers(70, 300), integers(300, 90)
copy = gemm.elementwise(lambda x: x)


class OnlyDlpack:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__
        if torch.is_tensor(x) and not REAL_GPU:
            self.__dlpack__, self.__dlpack_device__ = lambda stream, **options: x.__dlpack__(**options), lambda: (2, 0)


class OnlyInterface:
    def __init__(self, x, **changes):
        self.owner = x
        if torch.is_tensor(x):
            strides, data = tuple(4 * stride for stride in x.stride()), (x.data_ptr(), False)
            changes = {
                "shape": tuple(x.shape),
                "strides": strides,
                "typestr": "<f4",
                "data": data,
                "version": 3,
            } | changes
        self.__cuda_array_interface__ = getattr(x, "__cuda_array_interface__", {}) | changes


@pytest.mark.parametrize("wrap", [OnlyDlpack, OnlyInterface])
def test_an_unknown_kind_gives_a_device_array_that_is_an_operand_too(wrap):
    result = gemm.matmul(wrap(cuda(A)), wrap(cuda(B.T.copy()).T))
    assert (type(result), result.shape, result.dtype) == (gemm.DeviceArray, (70, 90), "float32")
    for again in (result, OnlyInterface(result)):
        np.testing.assert_array_equal(gemm.matmul(again, wrap(cuda(B.T))).to_numpy(), A @ B @ B.T)


@on_real_gpu
def test_a_device_arrays_views_by_both_protocols_keep_it_alive():
    result = gemm.matmul(OnlyDlpack(cuda(A)), cuda(B))
    views = torch.from_dlpack(result), torch.as_tensor(OnlyInterface(result), device="cuda")
    del result
    gc.collect()
    gemm.matmul(OnlyDlpack(cuda(-A)), cuda(B))
    for view in views:
        np.testing.assert_array_equal(view.cpu(), A @ B)


def test_host_arrays_come_back_as_their_kind():
    assert gemm.matmul(on_host(cuda(A)), B).equal(torch.tensor(A @ B))
    np.testing.assert_array_equal(gemm.matmul(OnlyDlpack(A), np.asfortranarray(B)[:, ::2]), A @ B[:, ::2])


def test_a_read_only_out_is_refused():
    out = full((70, 90))
    with pytest.raises(ValueError, match="read-only"):
        gemm.matmul(cuda(A), cuda(B), out=OnlyInterface(out, data=(out.data_ptr(), True)))


def test_cupy_uses_its_current_stream():
    cupy = optional("cupy")
    a, b, side = cupy.asarray(0 * A), cupy.asarray(B), cupy.cuda.Stream(non_blocking=True)
    source = cupy.asarray(A)
    for split_k in (None, 2):
        gemm.matmul(copy(a, out=a), b, split_k=split_k)
    stall(side.ptr)
    with side:
        copy(source, out=a)
        results = [gemm.matmul(a, b)]
    results.append(gemm.matmul(a, b, stream=side, split_k=2))
    synchronize()
    for result in results:
        assert type(result) is cupy.ndarray
        np.testing.assert_array_equal(result.get(), A @ B)


def test_mixed_kinds_wait_for_each_others_streams():
    cupy = optional("cupy")
    a, b, source, out, side = cupy.asarray(A), full((300, 90), 0), cuda(B), full((70, 90)), new_stream()
    later = copy(gemm.matmul(a, copy(b, out=b), out=out))
    stall(side)
    with on(side):
        copy(source, out=b)
        copy(gemm.matmul(a, b, out=out), out=later)
    synchronize()
    np.testing.assert_array_equal(later.cpu(), A @ B)


def test_numba_arrays_use_their_own_stream():
    numba = optional("numba.cuda")
    side = numba.stream()
    a, b, out = (numba.to_device(x, side) for x in (A, B, np.zeros((70, 90), "f")))
    result = gemm.matmul(a, b)
    assert result.__cuda_array_interface__["stream"] == a.__cuda_array_interface__["stream"]
    assert gemm.matmul(a, b, out=out) is out
    for array in (numba.as_cuda_array(result), out):
        np.testing.assert_array_equal(array.copy_to_host(), A @ B)


def bfloat16_array():
    a = full((4, 4))
    fields = {"shape": (4, 4), "typestr": "<f4", "data": (a.data_ptr(), False), "version": 3}
    narrow = gemm.elementwise(lambda x: x.astype("bfloat16"))
    return gemm.matmul(SimpleNamespace(__cuda_array_interface__=fields, owner=a), a, epilogue=narrow)


def test_a_bfloat16_device_array_has_no_array_interface_and_is_still_an_operand():
    narrow = bfloat16_array()
    with pytest.raises(AttributeError, match="bfloat16"):
        _ = narrow.__cuda_array_interface__
    assert (gemm.elementwise(lambda x, y: x + y)(full((4, 4)), narrow) == 5).all()


@on_real_gpu
def test_a_bfloat16_device_array_keeps_its_dtype_through_dlpack():
    assert torch.from_dlpack(bfloat16_array()).equal(full((4, 4), 4).bfloat16())
