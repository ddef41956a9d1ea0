"""gemm check."""

import platform
from argparse import Namespace
from collections.abc import Iterator
from importlib import metadata
from typing import Any

from cuda.bindings import driver

import gemm
from gemm.cli.common import add_command, compile_all, cublas, progress, show, table
from gemm.dispatch import choice
from gemm.dispatch.request import DEFAULT, Request
from gemm.dispatch.shape import Shape
from gemm.runtime import toolkit
from gemm.runtime.calling import checked
from gemm.runtime.device import Device, get_device
from gemm.tuning import contract
from gemm.tuning.rig import Rig

SHAPES = [Shape(4096, 4096, 4096), Shape(1024, 1024, 1024), Shape(16, 4096, 4096), Shape(32, 32, 32, batch=10_000)]
REQUESTS = DEFAULT, Request("ieee")
INVARIANT = "batch_invariant=True"
PACKAGES = ("nvidia-cutlass", "cuda-bindings", "cuda-core", "numpy", "torch", "jax", "cupy-cuda12x", "cupy-cuda13x")


def add_commands(commands: Any) -> None:
    add_command(commands, "check", check)


def check(options: Namespace) -> int:
    """Test the float32 contract on this GPU, time a few shapes, and print a report for a bug tracker."""
    device = get_device()
    gpu, kernels = device.gpu, contract.kernels(device.gpu)
    plans = [(contract.sample_problem(), DEFAULT.exactly(config)) for config in kernels]
    plans += [(shape.storage.problem, request) for shape in SHAPES for request in REQUESTS]
    compile_all((source for p, request in plans for source in choice.choose(p, gpu, request).program.sources), gpu)
    broken = {str(config): contract.failures(config) for config in progress(kernels, len(kernels), "checking")}
    verdicts = [(name, _verdict(points)) for name, points in broken.items()]
    broken[INVARIANT] = [] if contract.is_batch_invariant() else ["9 batch invariance"]
    verdicts.append((INVARIANT, _verdict(broken[INVARIANT], "point 9")))
    machine, timings = _machine(device), list(_timings(device))
    passed = not any(broken.values()) and all(row["microseconds"] and row["ieee_microseconds"] for row in timings)
    show(
        options,
        {"machine": machine, "broken": broken, "timings": timings, "passed": passed},
        "\n".join(f"{name:14}{value}" for name, value in machine.items()),
        table(("kernel", "contract"), verdicts),
        table(("shape", "kernel", "us", "us with ieee", "us in cuBLAS"), map(_cells, timings)),
        "passed" if passed else "FAILED: please report all of the above",
    )
    return int(not passed)


def _machine(device: Device) -> dict[str, str]:
    gpu, findings, version = device.gpu, device.findings, checked(driver.cuDriverGetVersion())
    installed = {found.name: found.version for name in PACKAGES for found in metadata.distributions(name=name)}
    tensor_cores = "none that gemm can use"
    if findings:
        tensor_cores = f"{findings.adder or 'an unknown'} adder; rate class {gpu.tensor_rate}"
        tensor_cores += f", and {findings.rate:.0f} products a cycle through mma.sync"
    return {
        "gemm": f"{gemm.__version__} on Python {platform.python_version()}, {platform.platform()}",
        "GPU": f"{gpu.name}: {gpu.arch}, {gpu.sms} SMs, {gpu.megahertz} MHz, {gpu.gigabytes_per_second} GB/s",
        "tensor cores": tensor_cores,
        "CUDA": f"driver {version // 1000}.{version % 1000 // 10}, NVRTC {toolkit.chosen().versions[0]}",
        "packages": ", ".join(f"{name} {version}" for name, version in installed.items()),
    }


def _timings(device: Device) -> Iterator[dict[str, Any]]:
    """A wrong result has no time."""
    peer = cublas()
    with device:
        rig = Rig(device)
        for shape in SHAPES:
            rig.load(shape.storage)
            default, ieee = (choice.choose(rig.problem, device.gpu, request).config for request in REQUESTS)
            yield {
                "shape": str(shape),
                "kernel": str(default),
                "microseconds": rig.microseconds(default),
                "ieee_microseconds": rig.microseconds(ieee),
                "cublas_microseconds": peer(rig) if peer else None,
            }


def _verdict(points: list[str], tried: str = f"points 1 to {len(contract.POINTS)}") -> str:
    return f"BREAKS {', '.join(points)}" if points else f"keeps {tried}"


def _cells(row: dict[str, Any]) -> list[str]:
    shape, kernel, *ours, peers = row.values()
    return [shape, kernel, *(f"{us:.1f}" if us else "WRONG" for us in ours), f"{peers:.1f}" if peers else ""]
