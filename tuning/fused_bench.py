"""Elementwise functions: what an epilogue adds to a product, and a function's own kernel beside its peers."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch

from gemm import ops
from gemm.api.elementwise import elementwise
from gemm.api.matmul import matmul
from gemm.tuning.bench import normal, synchronize, timing
from gemm.tuning.host_bench import pairing
from gemm.tuning.timing import Timer

SIDE = 8192
PRODUCTS = ((4096, 4096, 4096), (65536, 1024, 128))


def _five_operators(x: Any, y: Any, z: Any) -> Any:
    return (x * y + z) * (x - y) - z


def compare() -> Iterator[dict[str, Any]]:
    with timing() as timer:
        for sizes in PRODUCTS:
            yield from _epilogues(timer, *sizes)
        yield from _alone(timer)


def _epilogues(timer: Timer, m: int, n: int, k: int) -> Iterator[dict[str, Any]]:
    a, b, row, column = (normal(*shape) for shape in ((m, k), (k, n), (n,), (m, 1)))
    functions: dict[str, tuple[Any, ...]] = {
        "bias and GELU": (
            lambda x, bias: ops.gelu(x + bias),
            (row,),
            lambda: torch.nn.functional.gelu(a @ b + row),
        ),
        "distances": (
            lambda x, p, q: ops.relu(p + q - 2 * x),
            (column, row),
            lambda: (column + row - 2 * (a @ b)).relu(),
        ),
    }
    plain = _time(timer, lambda: matmul(a, b))
    for name, (function, arguments, eager) in functions.items():
        fused = _time(timer, partial(matmul, a, b, epilogue=elementwise(function), epilogue_args=arguments))
        yield pairing(f"{m}x{n}x{k} with {name}", fused, "the product alone", plain)
        yield pairing(f"{m}x{n}x{k} with {name}", fused, "PyTorch, eager", _time(timer, eager))


def _alone(timer: Timer) -> Iterator[dict[str, Any]]:
    x, y, z = normal(3, SIDE, SIDE)
    ours, copy = elementwise(_five_operators), _time(timer, x.clone)
    for name, arguments, arrays in (("three arrays", (x, y, z), 4), ("broadcast", (x, y[0], z[0, :, None]), 2)):
        mine = _time(timer, partial(ours, *arguments))
        if not ours(*arguments).equal(_five_operators(*arguments)):
            raise RuntimeError(f"the fused function is wrong on {name}")
        peers = {
            "a copy of as many bytes": copy * arrays / 2,
            "torch.compile": _time(timer, partial(torch.compile(_five_operators, dynamic=False), *arguments)),
        }
        if find_spec("cupy"):
            import cupy

            from gemm.frameworks.cupy.arrays import CUPY

            with CUPY.using(0, timer.stream):
                peers["cupy.fuse"] = _time(timer, partial(cupy.fuse(_five_operators), *map(cupy.asarray, arguments)))
        yield from (pairing(f"five operators, {name}", mine, peer, theirs) for peer, theirs in peers.items())


def _time(timer: Timer, call: Callable[[], object]) -> float:
    call()
    synchronize()
    time.sleep(0.1)  # so that no side inherits another's power throttling
    return timer.microseconds([call] * 2)
