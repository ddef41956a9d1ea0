"""Streams, graphs, threads and processes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver
from kernels import every_kernel, multiply
from support import CAPABILITY, REAL_GPU, on_real_gpu, optional, python
from tensors import DEVICE, captured, full, new_stream, on, stall, synchronize, torch

import gemm
from gemm.runtime.calling import checked

add = gemm.elementwise(lambda x, y: x + y)


@every_kernel
def test_work_waits_behind_its_stream(kernel):
    a, side = full((300, 300), 0), new_stream()
    multiply(kernel, add(a, 0.0, out=a), a)
    stall(side)
    with on(side):
        add(a, 2.0, out=a)
        results = [multiply(kernel, a, a)]
    streams = side, SimpleNamespace(__cuda_stream__=lambda: (0, side))
    results += [multiply(kernel, a, a, stream=stream) for stream in streams]
    synchronize()
    assert all((result == 1200).all() for result in results)


@every_kernel
def test_a_chain_of_products_sees_each_result(kernel):
    x, shift = torch.arange(384.0, device=DEVICE).expand(384, 384), torch.eye(384, device=DEVICE).roll(1, 1)
    result = start = x.contiguous()
    with captured() as graph:
        for _ in range(20):
            result = multiply(kernel, result, shift)
    start.neg_()
    graph.replay()
    assert result.equal(-x.roll(20, 1))


@every_kernel
def test_two_streams_share_no_scratch(kernel):
    streams, inputs = [new_stream() for _ in range(2)], [full((200, 3000), value) for value in (1, 2)]
    synchronize()
    results = [
        [multiply(kernel, x, x.T, stream=stream) for x, stream in zip(inputs, streams, strict=True)] for _ in range(10)
    ]
    synchronize()
    assert all((first == 3000).all() and (second == 12000).all() for first, second in results)


def test_the_host_never_waits():
    a, side = full((2048, 2048) if REAL_GPU else (64, 64)), new_stream()
    with on(side):
        gemm.matmul(a, a)
        stall(side)
        gemm.matmul(a, a)
    assert driver.cuStreamQuery(side)[0] == driver.CUresult.CUDA_ERROR_NOT_READY
    synchronize()


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_a_graph_keeps_its_workspace(framework):
    xp = optional(framework)
    ones = full if framework == "torch" else lambda shape: xp.ones(shape, "float32")
    a, out = ones((64, 20000)), ones((64, 64))
    stream = nullcontext() if framework == "torch" else xp.cuda.Stream()
    synchronize()

    def capture():
        if framework == "torch":
            with captured() as graph:
                gemm.matmul(a, a.T, out=out, split_k=8)
            return graph.replay
        with stream:
            stream.begin_capture()
            gemm.matmul(a, a.T, out=out, split_k=8)
            return stream.end_capture().launch

    with ThreadPoolExecutor(1) as thread:
        replay = thread.submit(capture).result()
    gemm.matmul(ones((256, 20000)), ones((20000, 256)), split_k=8)
    if REAL_GPU:
        torch.cuda.empty_cache() if framework == "torch" else xp.get_default_memory_pool().free_all_blocks()
    with stream:
        bystanders = [ones((8 * 64 * 64,)) for _ in range(8)]
    a *= 2
    synchronize()
    replay()
    synchronize()
    assert (out == 80000).all()
    assert all((x == 1).all() for x in bystanders)


def test_a_call_while_another_context_or_none_is_current():
    a, outs = full((64, 64)), [full((64, 64), 0) for _ in range(2)]
    plan = gemm.plan(64, 64, 64, split_k=1)

    def run(out):
        plan.run(a.data_ptr(), a.data_ptr(), out.data_ptr())

    with ThreadPoolExecutor(1) as thread:
        thread.submit(run, outs[0]).result()
    add(a, 0.0, out=a)
    stall(0)
    add(a, 1.0, out=a)
    other = checked(driver.cuCtxCreate(None, 0, checked(driver.cuDeviceGet(0))))
    try:
        run(outs[1])
        assert int(checked(driver.cuCtxGetCurrent())) == int(other)
    finally:
        driver.cuCtxDestroy(other)
    synchronize()
    assert [out.unique().item() for out in outs] == [64, 256]


def test_the_very_first_call_may_be_captured(tmp_path):
    code = """
import gemm, torch
from tensors import captured, full
a, b = full((64, 64)), full((64, 64))
with captured() as graph:
    out = gemm.matmul(a, b)
a.fill_(2)
graph.replay()
print(out.unique().item())
"""
    assert float(python(code, GEMM_CACHE_DIR=tmp_path).stdout) == 128


def test_eight_threads_on_a_cold_cache_in_a_forked_child(tmp_path):
    code = """
import gemm, os, numpy as np
from concurrent.futures import ThreadPoolExecutor
if os.fork():
    os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
x = np.ones((64, 64), "f")
print(*ThreadPoolExecutor(8).map(lambda i: gemm.matmul(x * i, x).mean(), range(8)))
"""
    assert python(code, GEMM_CACHE_DIR=tmp_path).stdout.split() == [str(64.0 * i) for i in range(8)]
    assert len(list(tmp_path.iterdir())) == 1 + (CAPABILITY >= 80)  # with the probe


def test_ten_processes_give_the_same_bits_and_later_ones_compile_nothing(tmp_path):
    code = """
import gemm, hashlib, numpy as np
x = np.random.default_rng(0).standard_normal((100, 20000), "f")
print(hashlib.sha256(gemm.matmul(x, x.T)).hexdigest())
"""
    with ThreadPoolExecutor(9) as pool:
        digests = set(pool.map(lambda _: python(code, GEMM_CACHE_DIR=tmp_path).stdout, range(9)))
    no_compiler = "import gemm.runtime.nvrtc as nvrtc; del nvrtc.compile_source"
    assert digests == {python(no_compiler + code, GEMM_CACHE_DIR=tmp_path).stdout}


@on_real_gpu
@every_kernel
def test_a_kernel_finishes_on_a_few_sms(kernel):
    from cuda.bindings.driver import CUdevResourceType

    device = checked(driver.cuDeviceGet(0))
    everything = checked(driver.cuDeviceGetDevResource(device, CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM))
    status, groups, *_ = driver.cuDevSmResourceSplitByCount(1, everything, 0, 8)
    checked((status,))
    description = checked(driver.cuDevResourceGenerateDesc(groups[:1], 1))
    few = checked(
        driver.cuGreenCtxCreate(description, device, driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM)
    )
    stream = checked(driver.cuGreenCtxStreamCreate(few, driver.CUstream_flags.CU_STREAM_NON_BLOCKING, 0))
    x = np.ones((2100, 600), "f")
    assert (multiply(kernel, x, x.T, stream=int(stream)) == 600).all()


def test_a_thread_that_outlives_the_main_one_may_name_a_stream():
    code = """
import threading, cupy, gemm
x, stream = cupy.ones((64, 64), "f"), cupy.cuda.Stream(non_blocking=True)
x.get()

def late():
    threading.main_thread().join()
    print([gemm.matmul(x, x, stream=stream) for _ in range(3)][-1].shape)

if {early}:
    gemm.matmul(x, x, stream=stream)
threading.Thread(target=late).start()
"""
    optional("cupy")
    for early in (False, True):
        done = python(code.format(early=early))
        assert (done.stdout, done.stderr) == ("(64, 64)\n", "")


def test_arrays_of_the_legacy_stream_leave_a_blocking_streams_capture_whole():
    cupy = optional("cupy")
    x, out, stream = cupy.ones((64, 64), "f"), cupy.ones((64, 64), "f"), cupy.cuda.Stream()
    fields = {"shape": (64, 64), "typestr": "<f4", "data": (x.data.ptr, False), "version": 3, "stream": 1}
    foreign = SimpleNamespace(__cuda_array_interface__=fields)
    dropped = gemm.matmul(foreign, x)
    synchronize()
    with stream:
        stream.begin_capture()
        gemm.matmul(x, foreign, out=out)
        del dropped
        stream.end_capture().launch()
    synchronize()
    assert (out.get() == 64).all()
