"""Wall-clock time of calls whose cost is on the host: tiny products, and arrays in host memory."""

import statistics
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from gemm.api.matmul import matmul
from gemm.api.plan import plan
from gemm.tuning.bench import normal, synchronize

ROUNDS, CALLS = 15, 300
HOST_SIDES = (64, 512, 2048, 4096)


def compare() -> Iterator[dict[str, Any]]:
    a, b, out = (normal(16, 16) for _ in range(3))
    planned = plan(16, 16, 16)
    yield _pair("gemm.matmul", lambda: matmul(a, b), "torch.mm", lambda: torch.mm(a, b))
    yield _pair("gemm.matmul, out=", lambda: matmul(a, b, out=out), "torch.mm", lambda: torch.mm(a, b))
    yield _pair("gemm.matmul, out=", lambda: matmul(a, b, out=out), "torch.mm, out=", lambda: torch.mm(a, b, out=out))
    yield _pair("plan.run", lambda: planned.run(a, b, out), "torch.mm", lambda: torch.mm(a, b))
    if find_spec("cupy"):
        yield from _with_cupy()


def _with_cupy() -> Iterator[dict[str, Any]]:
    import cupy

    x, y = cupy.ones((16, 16), "float32"), cupy.ones((16, 16), "float32")
    yield _pair("gemm.matmul on CuPy", lambda: matmul(x, y), "cupy.matmul", lambda: cupy.matmul(x, y))

    def host_arrays(size: int) -> dict[str, Any]:
        p, q = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
        return _pair(
            f"gemm.matmul on NumPy, {size}^3",
            lambda: matmul(p, q),
            "CuPy with both copies",
            lambda: (cupy.asarray(p) @ cupy.asarray(q)).get(),
            calls=max(2**18 // size**2, 1),
        )

    yield from map(host_arrays, HOST_SIDES)


def _pair(
    name: str, ours: Callable[[], object], peer_name: str, peer: Callable[[], object], calls: int | None = None
) -> dict[str, Any]:
    calls = calls or CALLS
    times: tuple[list[float], list[float]] = [], []
    for _ in range(ROUNDS):
        for call, samples in zip((ours, peer), times, strict=True):
            synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                call()
            samples.append(1e6 * (time.perf_counter() - start) / calls)
    return pairing(name, statistics.median(times[0]), peer_name, statistics.median(times[1]))


def pairing(name: str, microseconds: float, peer: str, peer_microseconds: float) -> dict[str, Any]:
    share = microseconds / peer_microseconds
    return {"call": name, "us": microseconds, "peer": peer, "peer_us": peer_microseconds, "share": share}
