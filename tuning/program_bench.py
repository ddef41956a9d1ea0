"""Times whole programs, each run in a new process: in plain PyTorch, and routed from an empty cache and a full one."""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from gemm.problem.reference import relative_error
from gemm.tuning.checking import PROGRAM_TOLERANCE

NAMES = ("training", "inference", "decoding", "batches")  # of programs.PROGRAMS, which needs PyTorch
LATER_RUNS = 3


class Run(NamedTuple):
    first: float  # seconds, from the switch to the end of the first work
    later: float  # the median of further work in that process, on new sizes
    result: np.ndarray


def compare(names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The user's own cache must hold the catalogue."""
    for name in names:
        plain, warm = _in_new_process(name, False, None), _in_new_process(name, True, None)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            cold = _in_new_process(name, True, folder)
        yield {
            "program": name,
            "pytorch_first_seconds": plain.first,
            "empty_cache_seconds": cold.first,
            "full_cache_seconds": warm.first,
            "pytorch_later_seconds": plain.later,
            "later_seconds": warm.later,
            "speedup": plain.later / warm.later,
            "passed": all(relative_error(run.result, plain.result) <= PROGRAM_TOLERANCE for run in (warm, cold)),
        }


def _in_new_process(name: str, routed: bool, cache: str | None) -> Run:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_run, name, routed, cache).result()


def _run(name: str, routed: bool, cache: str | None) -> Run:
    import torch

    from gemm.tuning.programs import PROGRAMS

    if cache:
        os.environ["GEMM_CACHE_DIR"] = cache
    torch.manual_seed(0)
    work, seconds, results = PROGRAMS[name](), [], []
    torch.cuda.synchronize()
    for number in range(1 if cache else 1 + LATER_RUNS):
        start = time.perf_counter()
        if routed and not number:
            from gemm.frameworks.torch.switch import SWITCH

            SWITCH.enable()
        results.append(work(number).cpu().numpy())
        seconds.append(time.perf_counter() - start)
    return Run(seconds[0], statistics.median(seconds[1:] or seconds), results[0])
