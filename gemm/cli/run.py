"""gemm run."""

import sys
from argparse import Namespace
from functools import partial
from math import sqrt
from typing import Any

import numpy as np

import gemm
from gemm import reference
from gemm.arrays import DeviceArray
from gemm.cli.common import add_command, add_problem, problem_of, show
from gemm.runtime import cache
from gemm.runtime.device import device_count, get_device
from gemm.runtime.memory import Memory
from gemm.tuning.timing import Timer, copies_for, repeated

CHECKED_ROWS = 256
MAX_BYTES = 32 << 30


def add_commands(commands: Any) -> None:
    add_problem(add_command(commands, "run", run))


def run(options: Namespace) -> int:
    """Multiply random matrices, check the result against float64, and time the kernel."""
    plan = gemm.plan(**problem_of(options), arch=None if device_count() else "sm_90")
    storage, problem = plan.storage, plan.storage.problem
    if not problem.flops or (size := sum(x.span[1] for x in storage.stored.values())) > MAX_BYTES:
        raise ValueError(f"gemm run takes sizes from 1, and at most {MAX_BYTES >> 30} GiB of matrices")
    rng = np.random.default_rng(0)
    stored = [rng.standard_normal(x.shape, np.float32) for x in (storage.a, storage.b)]
    a, b = (x.swapaxes(1, 2) if flag == "T" else x for x, flag in zip(stored, options.layout, strict=True))
    rows = np.unique(np.linspace(0, options.m - 1, CHECKED_ROWS).astype(int))
    exact = reference.product(a[:, rows], b)

    facts: dict[str, Any] = {"problem": str(problem), "gpu": None, "kernel": str(plan.config)}
    if device_count():
        result, microseconds = _on_gpu(plan, stored, copies_for(size))
        facts |= {
            "gpu": get_device().gpu.name,
            "microseconds": microseconds,
            "tflops": problem.flops / microseconds / 1e6,
        }
        lines = {"time": f"{microseconds:.1f} us", "speed": f"{facts['tflops']:.1f} TFLOP/s"}
        right, result = bool(np.isfinite(result).all()), result[:, rows]
    else:
        print(
            "gemm: there is no NVIDIA GPU here, so the H100 kernel is only compiled, and NumPy multiplies",
            file=sys.stderr,
        )
        facts["cubin_bytes"] = len(cache.cubin(plan.program.source, "sm_90a"))
        right, result, lines = (
            True,
            exact.astype(np.float32),
            {"compiled": f"{facts['cubin_bytes']:,} bytes for sm_90a"},
        )
    facts["error"] = reference.relative_error(result, exact)
    scale = sqrt(exact.size * problem.k)  # of the result, even where a tiny one cancels by chance
    facts["passed"] = right and float(np.linalg.norm(result - exact)) <= 2**-22 * (4 + sqrt(problem.k)) * scale
    lines = {
        "problem": facts["problem"],
        "GPU": facts["gpu"] or "none: the NumPy reference ran",
        "kernel": facts["kernel"],
    } | lines
    lines["error"] = f"{facts['error']:.1e} against float64: {'passed' if facts['passed'] else 'FAILED'}"
    show(options, facts, "\n".join(f"{name:9}{value}" for name, value in lines.items()))
    return 0 if facts["passed"] else 1


def _on_gpu(plan: gemm.Plan, stored: list[np.ndarray], copies: int) -> tuple[np.ndarray, float]:
    with get_device() as device:
        timer = Timer(device)
        poison = np.full(plan.storage.out.shape, np.nan, np.float32)
        sets = [[DeviceArray.from_numpy(x, device, timer.stream) for x in (*stored, poison)] for _ in range(copies)]
        workspace = Memory(plan.workspace_size, device, timer.stream)
        calls = [
            partial(plan.run, *(x.pointer for x in arrays), workspace=workspace.pointer, stream=timer.stream)
            for arrays in sets
        ]
        calls[0]()
        return sets[0][2].to_numpy(), timer.microseconds(repeated(calls, plan.storage.problem.flops))
