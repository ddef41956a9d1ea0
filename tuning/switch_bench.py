"""Wall-clock time of each framework's own calls, with its switch on and off."""

import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from gemm.problem.reference import relative_error
from gemm.tuning.checking import PROGRAM_TOLERANCE
from gemm.tuning.host_bench import pairing
from gemm.tuning.switch_cases import FRAMEWORKS, Case

ROUNDS = 15
ROUND_SECONDS = 0.01  # roughly; a longer one would meet the power limit


def compare(names: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
    """By default, for every framework that is installed."""
    for name in names or filter(find_spec, FRAMEWORKS):
        if not find_spec(name):
            raise ValueError(f"{name} is not installed")
        switch = import_module(f"gemm.frameworks.{name}.switch").SWITCH
        for case in FRAMEWORKS[name]():
            yield _pair(name, case, switch)


def _pair(name: str, case: Case, switch: Any) -> dict[str, Any]:
    sides = [(case.ours or case.call, nullcontext if case.ours else switch.enabled), (case.call, nullcontext)]
    times: tuple[list[float], list[float]] = [], []
    results, calls = [], 1
    for call, setting in sides:
        with setting():
            results.append(np.asarray(case.to_host(call())))
    if not relative_error(*results) <= PROGRAM_TOLERANCE:
        raise RuntimeError(f"{name}: {case.name} gives another result through gemm")
    for _ in range(1 + ROUNDS):  # the first finds how many calls fill one
        for (call, setting), samples in zip(sides, times, strict=True):
            with setting():
                case.wait(call())
                start = time.perf_counter()
                for _ in range(calls):
                    result = call()
                case.wait(result)
                samples.append((time.perf_counter() - start) / calls)
        calls = max(round(ROUND_SECONDS / times[1][-1]), 3)
    ours, theirs = (1e6 * statistics.median(samples[1:]) for samples in times)
    return pairing(f"{name}: {case.name}", ours, "without gemm", theirs)
