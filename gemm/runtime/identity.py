"""What a device can do: from the driver, the table of models, and a probe of its tensor cores."""

import ctypes
import os
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver

from gemm.dispatch import gpus, measured
from gemm.errors import NoGpuError
from gemm.kernels.ampere import probe
from gemm.kernels.gpu import Gpu
from gemm.problem.problem import power_of_two_from
from gemm.runtime import cache
from gemm.runtime.calling import checked, configuration

LEAST_CAPABILITY = 75
OVERSHOOT = 1.1  # of a measured rate past its class


class Findings(NamedTuple):
    adder: str | None  # of split/adder.py's models
    rate: float  # mma.sync's products in one SM's cycle


def described(handle: Any) -> Gpu:
    """As the driver tells it, with no tensor rate. This needs no context."""

    def attribute(name: str) -> int:
        which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(driver.cuDeviceGetAttribute(which, handle)))

    gpu = Gpu(
        name=checked(driver.cuDeviceGetName(256, handle)).split(b"\0")[0].decode(),
        capability=10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        sms=attribute("MULTIPROCESSOR_COUNT"),
        megahertz=attribute("CLOCK_RATE") // 1000,
        gigabytes_per_second=max(attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") // 4_000_000, 1),
        shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        tensor_rate=0,
    )
    if gpu.capability < LEAST_CAPABILITY:
        raise NoGpuError(f"{gpu.name} is {gpu.arch}: gemm needs sm_{LEAST_CAPABILITY} or newer")
    return gpus.as_older(gpu, os.environ.get("GEMM_ARCH", "").strip().lower())


def probed(gpu: Gpu) -> Findings | None:
    """None if it has no tensor cores that we could use. Its context must be current."""
    if not gpu.is_probed:
        return None
    trials, found = probe.trials(), np.zeros(probe.COUNT + 1, np.float32)
    parameters = ctypes.c_void_p(trials.ctypes.data)
    # The module stays, because unloading one waits for all of the GPU's work.
    module = checked(driver.cuModuleLoadData(cache.cubin(probe.SOURCE, gpu.target)))
    function = checked(driver.cuModuleGetFunction(module, probe.NAME.encode()))
    checked(findings := driver.cuModuleGetGlobal(module, probe.FINDINGS.encode()))
    stream = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
    config = configuration(1, (probe.THREADS, 1), 0, False, int(stream))
    try:
        checked(driver.cuLaunchKernelEx(config, function, ctypes.addressof(parameters), 0))
        checked(driver.cuMemcpyDtoHAsync(found.ctypes.data, findings[1], found.nbytes, stream))
        checked(driver.cuStreamSynchronize(stream))
    finally:
        driver.cuStreamDestroy(stream)
    return Findings(probe.adder_of(found[:-1]), float(found[-1]))


def with_tensor_rate(gpu: Gpu, findings: Findings | None) -> Gpu:
    """The mma.sync kernels keep the contract on either adder, and Hopper's on its own."""
    if not findings:
        return gpu
    if not findings.adder or (gpu.has_wgmma and findings.adder != "Hopper"):
        warnings.warn(
            f"the tensor cores of {gpu.name} do not add as gemm expects, so it uses the CUDA cores alone; "
            "please report the output of `gemm check`",
            RuntimeWarning,
            stacklevel=2,
        )
        return gpu
    known = gpus.model_of(gpu.name)
    if known and known.capability == (gpu.real_capability or gpu.capability):
        return gpu._replace(tensor_rate=known.tensor_rate)
    if not (rate := measured.read(gpu.name, "rate").get("tensor_rate")):
        rate = power_of_two_from(int(findings.rate / OVERSHOOT))
        with suppress(OSError):  # then each process measures, and finds the same class
            measured.write(gpu.name, "rate", {"tensor_rate": rate})
    return gpu._replace(tensor_rate=int(rate))
