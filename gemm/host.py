"""Runs a job on host arrays: through the GPU, or by NumPy on a machine that has none."""

import warnings
from functools import cache

import numpy as np
from cuda.bindings import driver

from gemm import dispatch, recording, reference
from gemm.arrays import KINDS, DeviceArray
from gemm.call import prepare
from gemm.errors import NoGpuWarning
from gemm.fusion.lowering import numpy_dtype
from gemm.hardware import typical_gpu
from gemm.job import Job, Seen
from gemm.launch import WORKSPACE_ALIGNMENT
from gemm.problem import round_up
from gemm.runtime import streams
from gemm.runtime.device import checked, device_count, get_device
from gemm.runtime.memory import allocate, download
from gemm.signature import Signature, check_out, problem_of


def run_on_host(job: Job, resident: dict[str, DeviceArray]) -> np.ndarray:
    """`resident` are the job's arrays that gemm.pack has already moved to the GPU."""
    host = {name: KINDS[type(x)].to_numpy(x) for name, x in job.arrays.items() if name not in resident}
    out = host.pop("out", None)
    inputs = {name: reference.compact(x) for name, x in host.items()}
    seen = {name: Seen.of_host(x, host[name].shape) for name, x in inputs.items()}
    if out is not None:
        seen["out"] = Seen.of_host(out)
    signature = job.signature({**seen, **resident})
    if signature.out:
        check_out(signature.out, signature.shape)
    if device_count():
        result = _through_device(job, signature._replace(out=None), inputs, resident, out)
    else:
        result = _by_numpy(job, signature, host, job.extra_types(seen))
    if out is not None and result is not out:
        out[...] = result
    return result


def _through_device(
    job: Job,
    signature: Signature,
    inputs: dict[str, np.ndarray],
    resident: dict[str, DeviceArray],
    out: np.ndarray | None,
) -> np.ndarray:
    stream = 0 if job.stream is None else streams.handle_of(job.stream)
    with get_device(resident["b"].device if resident else None) as device:
        call = prepare(signature, device, job.request)
        offsets, size = {}, 0
        for name, nbytes in (*((name, x.nbytes) for name, x in inputs.items()), ("out", call.result_bytes)):
            offsets[name], size = size, size + round_up(nbytes, WORKSPACE_ALIGNMENT)
        memory = allocate(size, device, stream)
        try:
            at = {name: memory + offset for name, offset in offsets.items()}
            for name, x in inputs.items():
                checked(driver.cuMemcpyHtoDAsync(at[name], x.ctypes.data, x.nbytes, stream))
            for name, view in resident.items():
                streams.order(view.stream or 0, stream)
                at[name] = view.pointer
            job.launch(call, KINDS[DeviceArray], None, at, stream)
            if out is None or not out.flags.c_contiguous:
                out = np.empty(call.shape, numpy_dtype(signature.function.result))
            return download(at["out"], out, stream)
        finally:
            driver.cuMemFreeAsync(memory, stream)


def _by_numpy(job: Job, signature: Signature, host: dict[str, np.ndarray], types: tuple[str, ...]) -> np.ndarray:
    problem, _ = problem_of(signature)
    arguments = [host.get(name, x) for name, x in zip(job.extra_names, job.extras, strict=True)]
    if "a" in host:
        dispatch.candidates(problem, typical_gpu("sm_90"), job.request)  # a bad request is bad here too
        recording.note(problem, job.request.precision)
        with np.errstate(over="ignore"):
            product = reference.product(host["a"], host["b"], host.get("c"), job.alpha, job.beta).astype(np.float32)
        arguments, types = [product, *arguments], ("float32", *types)
    _warn_once()
    return job.function.evaluate(types, arguments) if job.function else arguments[0]


@cache
def _warn_once() -> None:
    warnings.warn("there is no NVIDIA GPU here, so gemm computes host arrays with NumPy", NoGpuWarning, stacklevel=6)
