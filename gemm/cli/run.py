"""gemm run."""

import sys
from argparse import Namespace
from functools import partial
from math import sqrt
from typing import Any

import numpy as np

import gemm
from gemm.cli.common import add_command, add_problem, add_sizes, problem_of, show
from gemm.dispatch.gpus import typical_gpu
from gemm.frameworks.device_array import DeviceArray
from gemm.problem import reference
from gemm.runtime import cache
from gemm.runtime.device import device_count, get_device
from gemm.runtime.memory import Memory
from gemm.tuning.checking import is_right
from gemm.tuning.timing import Timer, copies_for, repeated

CHECKED_ROWS = 256
MAX_BYTES = 32 << 30


def add_commands(commands: Any) -> None:
    add_sizes(parser := add_command(commands, "run", run))
    add_problem(parser)


def run(options: Namespace) -> int:
    """Multiply random matrices, check the result against float64, and time the kernel."""
    plan = gemm.plan(**problem_of(options), arch=None if device_count() else typical_gpu().arch)
    problem = plan.storage.problem
    if not problem.flops or (size := sum(x.span[1] for x in plan.storage.stored.values())) > MAX_BYTES:
        raise ValueError(f"gemm run takes sizes from 1, and at most {MAX_BYTES >> 30} GiB of matrices")
    facts, lines = _measure(plan, size) if device_count() else _compile_only(plan)
    named = {"problem": str(problem), "kernel": str(plan.config)}
    lines = {"problem": named["problem"], "GPU": facts["gpu"] or "none", "kernel": named["kernel"]} | lines
    show(options, named | facts, "\n".join(f"{name:9}{value}" for name, value in lines.items()))
    return int(facts["passed"] is False)


def _compile_only(plan: gemm.Plan) -> tuple[dict[str, Any], dict[str, str]]:
    gpu = typical_gpu()
    print(f"gemm: there is no NVIDIA GPU here, so the kernel for {gpu.name} is compiled and not run", file=sys.stderr)
    size = sum(len(cache.cubin(source, gpu.target)) for source in plan.program.sources)
    facts = {"gpu": None, "cubin_bytes": size, "error": None, "passed": None}
    return facts, {"compiled": f"{size:,} bytes for {gpu.target}", "error": "not checked"}


def _measure(plan: gemm.Plan, size: int) -> tuple[dict[str, Any], dict[str, str]]:
    storage, rng = plan.storage, np.random.default_rng(0)
    stored = [rng.standard_normal(x.shape, np.float32) for x in (storage.a, storage.b)]
    a, b = (x.swapaxes(1, 2) if flag else x for x, flag in zip(stored, (storage.trans_a, storage.trans_b), strict=True))
    (_, m, k), (result, microseconds) = a.shape, _on_gpu(plan, stored, copies_for(size))
    rows = np.unique(np.linspace(0, m - 1, CHECKED_ROWS).astype(int))
    exact = reference.product(a[:, rows], b)
    scale = sqrt(exact.size * k)  # of the result, even where a tiny one cancels by chance
    passed = bool(np.isfinite(result).all()) and is_right(float(np.linalg.norm(result[:, rows] - exact)) / scale, k)
    error, tflops = reference.relative_error(result[:, rows], exact), storage.problem.flops / microseconds / 1e6
    facts = {"gpu": get_device().gpu.name, "microseconds": microseconds, "tflops": tflops, "error": error}
    return facts | {"passed": passed}, {
        "time": f"{microseconds:.1f} us",
        "speed": f"{tflops:.1f} TFLOP/s",
        "error": f"{error:.1e} against float64: {'passed' if passed else 'FAILED'}",
    }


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
