"""What the examples share: timing two ways to do the same thing."""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch


def compare(
    what: str,
    pytorch: Callable[[], object],
    ours: Callable[[], object],
    setting: Callable[[], AbstractContextManager[object]] = nullcontext,
    calls: int = 3,
    rounds: int = 5,
) -> None:
    """Prints the median wall-clock time of each, taken in turns. `ours` runs inside `setting()`."""
    before, after = [], []
    for _ in range(rounds):
        before.append(_milliseconds(pytorch, calls))
        with setting():
            after.append(_milliseconds(ours, calls))
    theirs, mine = statistics.median(before), statistics.median(after)
    print(f"{what}: PyTorch {theirs:.3f} ms, gemm {mine:.3f} ms, {theirs / mine:.2f}x")


def _milliseconds(function: Callable[[], object], calls: int) -> float:
    function()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        function()
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start) / calls
