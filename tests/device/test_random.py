"""Seeded random calls against float64, with guard bytes around every output and workspace.

GEMM_TEST_THOROUGH=1 makes 20,000 calls, and runs the soak at full length.
"""

import gc
import resource
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest
from kernels import CUDA_CORES, TENSOR_CORES
from kernels import options as options_of
from support import CAPABILITY, REAL_GPU, THOROUGH, ULP, has
from tensors import DEVICE, cuda, dirty_bytes, new_stream, on, synchronize, torch

import gemm
from gemm.frameworks.torch.arrays import Tensors
from gemm.problem import reference
from gemm.runtime.framework import Framework

SEEDS, CALLS = 20, 1000 if THOROUGH else 30
GUARD, PATTERN = 256, 0xA5
shifted_relu = gemm.elementwise(lambda x, y: gemm.ops.relu(x + y))


@pytest.fixture
def workspaces(monkeypatch):
    """Every framework's scratch memory comes dirty and between guards."""
    given = []

    def scratch(self, size, device, stream):
        given.append(dirty_bytes(size + 2 * GUARD))
        given[-1][:GUARD] = given[-1][-GUARD:] = PATTERN
        return None, given[-1].data_ptr() + GUARD

    for cls in (Framework, Tensors, *([import_module("gemm.frameworks.cupy.arrays").CuPy] if has("cupy") else [])):
        monkeypatch.setattr(cls, "scratch", scratch)
    return given


def laid_out(rng, shape, framework, broadcast=False):
    """A random view of a random buffer with margins, on the host and in the framework, and the two buffers."""
    order = list(range(len(shape)))[::-1]
    if len(shape) > 1 and rng.random() < 0.5:
        order[:2] = order[1::-1]
    strides, reach = [0] * len(shape), int(rng.choice([1] * 9 + [2]))
    for axis in order:
        strides[axis] = 0 if broadcast and rng.random() < 0.15 else reach
        reach = reach * max(shape[axis], 1) + int(rng.choice([0, 0, 0, 1, 4]))
    start = 64 + int(rng.choice([0, 0, 1, 2, 3]))
    buffer = rng.standard_normal(start + reach + 64, np.float32)

    def view(xp, base):
        return xp.lib.stride_tricks.as_strided(base[start:], shape, [4 * stride for stride in strides])

    if framework == "numpy":
        return view(np, buffer), view(np, copy := buffer.copy()), buffer, lambda: copy
    copy = cuda(buffer)
    array = copy.as_strided(shape, strides, start)
    if framework == "cupy":
        import cupy

        copy = cupy.asarray(buffer)
        return view(np, buffer), view(cupy, copy), buffer, copy.get
    return view(np, buffer), array, buffer, lambda: copy.cpu().numpy()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_calls(seed, workspaces):
    rng, kernels = np.random.default_rng(seed), CUDA_CORES | (TENSOR_CORES if CAPABILITY >= 80 else {})
    for number in range(CALLS):
        kernel, framework = (
            str(rng.choice(list(kernels))),
            rng.choice(["torch", "torch", "numpy", "cupy" if has("cupy") else "torch"]),
        )
        m, n, k = (
            int(rng.choice([rng.integers(1, 10), 4 * rng.integers(1, 40), rng.integers(1, 300)])) for _ in range(3)
        )
        batch, k = [(), (), (3,), (2, 2)][rng.integers(4)], k + 256 * (kernel == "guarded")
        arrays = [
            laid_out(rng, (*batch, *shape), framework, i < 3)
            for i, shape in enumerate([(m, k), (k, n), (m, n), (m, n)])
        ]
        (a, b, c, out), (x, y, z, target) = ([array[side] for array in arrays] for side in (0, 1))
        alpha, beta = float(rng.choice([1, -0.7])), float(rng.choice([0, 1, 1.3]))
        options = options_of(kernel, k) | ({"split_k": int(rng.integers(1, 6))} if rng.random() < 0.3 else {})
        expected, gauge = (
            reference.product(a, b, c, alpha, beta),
            reference.product(abs(a), abs(b), abs(c), abs(alpha), beta),
        )
        if "tile" in options and rng.random() < 0.25:
            shift, given, *_ = laid_out(rng, (n,), framework)
            options |= {"epilogue": shifted_relu, "epilogue_args": (given,)}
            expected, gauge = np.maximum(expected + shift, 0), gauge + abs(shift)
        gemm.matmul(x, y, c=z, out=target, alpha=alpha, beta=beta, **options)

        *_, before, fetch = arrays[3]
        untouched, after = before.copy(), fetch()
        before[...] = after
        assert (abs(out - expected) <= (k + 5) * ULP * gauge).all(), (number, kernel, framework, batch, m, n, k)
        out[...] = np.nan
        assert ((before == untouched) | np.isnan(before)).all(), (number, kernel)
        assert all((memory[:GUARD] == PATTERN).all() and (memory[-GUARD:] == PATTERN).all() for memory in workspaces)
        workspaces.clear()


def test_a_soak_is_right_and_its_memory_is_flat():
    shapes, repeats, threads = (10_000 if THOROUGH else 400 if REAL_GPU else 40), 5, 8
    streams, ones = [new_stream() for _ in range(4)], torch.ones(400, 400, device=DEVICE)
    sizes = np.random.default_rng(0).integers(200, 400, (shapes, 3)).tolist()

    def work(thread):
        with on(streams[thread % 4]):
            wrong = torch.zeros((), device=DEVICE)
            for m, n, k in sizes[thread::threads]:
                for _ in range(repeats):
                    result = gemm.matmul(ones[:m, :k], ones[:k, :n])
                wrong += (result != k).sum()
            return wrong.item()

    def after_a_round():
        with ThreadPoolExecutor(threads) as pool:
            assert sum(pool.map(work, range(threads))) == 0
        gc.collect()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10, torch.cuda.memory_allocated()

    synchronize()
    (host, device), (later_host, later_device) = after_a_round(), after_a_round()
    assert later_host - host < 32 << 20
    assert later_device == device
