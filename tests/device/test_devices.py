"""Several GPUs, too little memory, and drivers that cannot be used."""

import numpy as np
import pytest
from cuda.bindings import driver
from support import REAL_GPU, integers, on_tensor_cores, python
from tensors import cuda, device_of, full, launches, memory_left, moved, torch

import gemm
from gemm.runtime import device

on_two_gpus = pytest.mark.skipif(device.device_count() < 2, reason="needs two GPUs")


@on_two_gpus
def test_a_product_runs_where_its_arrays_are():
    a = cuda(integers(40, 40))
    for index in (0, 1, 1, 0):  # each is met on the checked path, and then on the short one
        x = moved(a, index)
        for result in (gemm.matmul(x, x, split_k=2), gemm.matmul(x, gemm.pack(x))):
            assert device_of(result) == index
            assert moved(result, 0).equal(a @ a)


@on_two_gpus
def test_arrays_and_plans_of_different_gpus_are_refused():
    first, second = (moved(full((8, 8)), index) for index in (0, 1))
    with pytest.raises(ValueError, match="a is on GPU 0 and b on GPU 1"):
        gemm.matmul(first, second)
    plan = gemm.plan(8, 8, 8, device=1)
    with pytest.raises(ValueError, match="on GPU 0, and the plan is for GPU 1"):
        plan.run(first, first, first.clone())
    assert (plan.run(second, second, moved(first, 1)) == 8).all()


def test_work_on_the_second_simulated_gpu_makes_no_context_on_the_first(tmp_path):
    code = """
import cupy, gemm, simulator, types
with cupy.cuda.Device(1):
    x = cupy.ones((4, 4), "f")
fields = {"shape": (4, 4), "typestr": "<f4", "data": (x.data.ptr, False), "version": 3}
foreign = types.SimpleNamespace(__cuda_array_interface__=fields)
gemm.matmul(x, x), gemm.matmul(foreign, x), gemm.plan(4, 4, 4, device=1)
print(simulator.DRIVER.contexts)
"""
    assert python(code, simulated=True, GEMM_CACHE_DIR=tmp_path).stdout == "{1}\n"


@on_tensor_cores
@pytest.mark.xdist_group("memory")
def test_a_leaner_kernel_runs_when_the_workspace_does_not_fit():
    m, n, k = (4096, 4096, 4096) if REAL_GPU else (64, 64, 8192)
    a, b, out, size = full((m, k)), full((k, n)), full((m, n)), gemm.plan(m, n, k).workspace_size
    assert size
    with memory_left(min(size, out.nbytes) // 2):
        for _ in range(2):
            with launches() as names:
                gemm.matmul(a, b, out=out.zero_())
            assert names == ["multiply"]
            assert out.min() == out.max() == k
        with pytest.raises(torch.cuda.OutOfMemoryError):
            gemm.matmul(a, b)


def test_a_result_that_cannot_fit_leaves_the_next_call_working():
    column = np.ones((2**20, 1), "f")
    with pytest.raises(MemoryError):
        gemm.matmul(column, column.T)
    assert gemm.matmul(column.T, column) == 2**20


def test_a_forked_child_is_told_to_spawn():
    code = """
import os, gemm, numpy
x = numpy.ones((4, 4), "f")
kept = gemm.matmul(x, x), gemm.pack(x)
if not os.fork():
    try:
        gemm.matmul(x, x)
    except gemm.NoGpuError as error:
        print(error, flush=True)
    del kept
    os._exit(0)
os.wait()
"""
    done = python(code, PYTHONWARNINGS="ignore")
    assert ("use the 'spawn' start method" in done.stdout, done.stderr) == (True, "")


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("cuDriverGetVersion", (0, 12080), r"gemm\[cu12\]"),
        ("cuDriverGetVersion", (0, 11080), "install a newer one"),
        ("cuInit", (driver.CUresult.CUDA_ERROR_UNKNOWN,), "nvidia-smi"),
    ],
)
def test_a_driver_that_cannot_be_used_is_named_and_never_means_numpy(name, value, words, monkeypatch):
    monkeypatch.setattr(driver, name, lambda *_: value)
    monkeypatch.setattr(driver, "CUDA_VERSION", 13000)
    device.device_count.cache_clear()
    with pytest.raises(gemm.NoGpuError, match=words):
        gemm.matmul(np.ones(2, "f"), np.ones(2, "f"))
