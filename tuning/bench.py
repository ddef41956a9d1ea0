"""gemm.matmul beside cuBLAS, both called through PyTorch on the same tensors."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from cuda.bindings import driver

from gemm.api.matmul import matmul
from gemm.api.pack import pack
from gemm.frameworks.torch.arrays import TORCH
from gemm.problem.layout import Layout
from gemm.problem.reference import drift
from gemm.runtime.calling import checked
from gemm.runtime.device import get_device
from gemm.tuning.checking import is_right
from gemm.tuning.data import DATA, Draw
from gemm.tuning.rig import Rig
from gemm.tuning.timing import Timer, copies_for, repeated
from gemm.tuning.workloads import Case

DEVICE = "cuda"
SIDE, DEPTHS = 512, tuple(4**i for i in range(3, 11))  # m and n, and each k, in the accuracy mode
TRITON_FLOPS = 2**34  # from which Triton is a peer; its tiles are for large products
NEAR_OVERFLOW = 3.402e38  # from here, rounding decides between a number and Inf
SUSTAINED_SECONDS = 2.0
REST_PER_FLOP = 2e-13  # seconds of idling before a timing, so that neither side inherits the other's power throttling

Row = dict[str, Any]
Product = Callable[..., object]


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    settings = torch.backends.cuda.matmul
    before, settings.fp32_precision = settings.fp32_precision, "tf32" if allowed else "ieee"
    try:
        yield
    finally:
        settings.fp32_precision = before


@contextmanager
def timing() -> Iterator[Timer]:
    """A timer whose stream is PyTorch's current one, with TF32 off."""
    with get_device(0) as device:
        timer = Timer(device)
        with TORCH.using(device.index, timer.stream), tf32(False):
            yield timer


def synchronize() -> None:
    with get_device(0):
        checked(driver.cuCtxSynchronize())


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE)


def error_of(result: torch.Tensor, exact: torch.Tensor) -> float:
    """Over the elements that float32 can hold. It is infinite unless the others are the right Inf or NaN."""
    rounded = exact.float()
    finite = rounded.isfinite()
    same = (result == rounded) | (result.isnan() & rounded.isnan())
    if not (finite | same | (result.abs() >= NEAR_OVERFLOW) & exact.isfinite()).all():
        return math.inf
    finite &= ~(result.isinf() & (exact.abs() >= NEAR_OVERFLOW))
    return float((result - exact).where(finite, 0).norm() / exact.where(finite, 0).norm().clamp(min=1e-300))


def compare(
    cases: Sequence[Case], data: str = "normal", triton: bool = False, sustained: bool = False, packed: bool = False
) -> Iterator[Row]:
    """Microseconds and error of each side on each case."""
    torch.manual_seed(0)
    with timing() as timer:
        for case in cases:
            shape, flops = case.shape, case.shape.storage.problem.flops
            size = sum(x.span[1] for x in shape.storage.stored.values())
            sets = [_operands(case, data) for _ in range(copies_for(size))]
            sides: dict[str, Product] = {
                "cublas": torch.matmul,
                "gemm": partial(matmul, precision=shape.precision, batch_invariant=shape.batch_invariant),
            }
            if triton and flops >= TRITON_FLOPS and shape.batch == 1:
                from gemm.tuning.triton_peer import tf32x3

                sides["triton"] = tf32x3
            row: Row = {"class": case.group, "shape": str(shape), "offset": case.offset, "flops": flops}
            exact = sets[0][0].double() @ sets[0][1].double()
            for name, product in sides.items():
                constant = pack if packed and name == "gemm" and shape.batch == 1 else lambda b: b
                calls = [partial(product, a, constant(b), out=out) for a, b, out in sets]
                sets[0][2].fill_(float("nan"))
                calls[0]()
                row[f"{name}_error"] = error_of(sets[0][2], exact)
                time.sleep(flops * REST_PER_FLOP)
                row[f"{name}_us"] = _sustained(calls) if sustained else timer.microseconds(repeated(calls, flops))
            passed = is_right(row["gemm_error"], shape.k, row["cublas_error"])
            yield row | {"speedup": row["cublas_us"] / row["gemm_us"], "passed": passed}


def summary(rows: Sequence[Row]) -> dict[str, Row]:
    """The geometric mean and the worst speedup of each class and of all."""
    groups = {
        group: [row for row in rows if row["class"] == group]
        for group in dict.fromkeys(row["class"] for row in rows)
        if group
    }
    return {
        group: {
            "cases": len(members),
            "speedup": statistics.geometric_mean(row["speedup"] for row in members),
            "worst": min(row["speedup"] for row in members),
        }
        for group, members in (groups | {"all": list(rows)}).items()
    }


def accuracy(data: Sequence[str], precision: str, batch_invariant: bool = False) -> Iterator[Row]:
    """Frobenius error and drift against float64 as k grows, beside cuBLAS with and without TF32."""
    torch.manual_seed(0)
    for name in data:
        for k in DEPTHS:
            a, b = (
                DATA[name][0](torch.empty(SIDE, k, device=DEVICE)),
                DATA[name][1](torch.empty(k, SIDE, device=DEVICE)),
            )
            exact = a.double() @ b.double()
            results = {"gemm": matmul(a, b, precision=precision, batch_invariant=batch_invariant)}
            for peer, allowed in (("cublas", False), ("tf32", True)):
                with tf32(allowed):
                    results[peer] = a @ b
            row: Row = {"data": name, "k": k} | {side: error_of(x, exact) for side, x in results.items()}
            row |= {f"{side}_drift": drift(results[side], exact) for side in ("gemm", "cublas")}
            yield row


def cublas_on(rig: Rig) -> float:
    """Microseconds of cuBLAS on the tuner's operands."""
    with timing() as timer:
        sets = [[torch.as_tensor(x, device=DEVICE).squeeze(0) for x in arrays] for arrays in rig.operands()]
        calls = [partial(torch.matmul, a, b, out=out) for a, b, out in sets]
        calls[0]()
        return timer.microseconds(repeated(calls, rig.problem.flops))


def _operands(case: Case, data: str) -> tuple[torch.Tensor, ...]:
    def placed(layout: Layout | None, draw: Draw | None) -> torch.Tensor:
        assert layout is not None
        layout = layout.without_repeated_matrices()
        x = torch.empty(case.offset + layout.span[1] // layout.itemsize, device=DEVICE).as_strided(
            layout.shape, layout.strides, case.offset
        )
        return (x.copy_(draw(x)) if draw else x).squeeze(0)

    signature = case.shape.storage.signature
    return tuple(map(placed, (signature.a, signature.b, signature.out), (*DATA[data], None)))


def _sustained(calls: Sequence[Callable[[], object]]) -> float:
    """Microseconds a call over seconds of back-to-back calls, host time included."""
    synchronize()
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < SUSTAINED_SECONDS:
        for call in [*calls] * 4:
            call()
            count += 1
        synchronize()
    return 1e6 * (time.perf_counter() - start) / count
