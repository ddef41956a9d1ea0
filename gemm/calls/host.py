"""Runs a call on host arrays: through the GPU, or by NumPy on a machine that has none."""

import warnings
from functools import cache

import numpy as np
from cuda.bindings import driver

from gemm.calls.call import Call
from gemm.dispatch import choice
from gemm.dispatch.candidates import candidates
from gemm.dispatch.gpus import typical_gpu
from gemm.errors import NoGpuWarning
from gemm.kernels.common.builder import offsets_of
from gemm.problem import reference
from gemm.problem.dtypes import name_of, numpy_dtype
from gemm.problem.layout import Layout
from gemm.problem.signature import Signature, problem_of
from gemm.runtime import streams
from gemm.runtime.binding import bind
from gemm.runtime.device import device_count, get_device
from gemm.runtime.framework import Framework
from gemm.runtime.memory import allocate, download, upload
from gemm.runtime.view import View

_OWN_POOL = Framework()

Host = dict[str, np.ndarray]


def run_on_host(call: Call) -> np.ndarray:
    resident = {}  # what gemm.pack has already moved to the GPU
    if call.packed and call.packed.from_host:
        resident["b"] = call.frameworks["b"].view(call.arrays["b"], "b", None)
    host = {name: call.frameworks[name].to_numpy(x, name) for name, x in call.arrays.items() if name not in resident}
    out = host.pop("out", None)
    inputs = {name: reference.compact(x) for name, x in host.items()}
    views = {name: host_view(x, host[name].shape) for name, x in inputs.items()} | resident
    signature = call.signature(views if out is None else views | {"out": host_view(out, out.shape)})
    if out is not None:
        _ = signature.shape  # checks out, which the GPU never sees
    if device_count():
        result = _through_device(call, signature._replace(out=None), inputs, resident, out)
    else:
        result = _by_numpy(call, signature, host, call.extra_types(views))
    if out is not None and result is not out:
        out[...] = result
    return result


def host_view(x: np.ndarray, shape: tuple[int, ...]) -> View:
    """Of `x` broadcast to `shape`, without its address."""
    layout = Layout(x.shape, tuple([stride // (x.itemsize or 1) for stride in x.strides]), name_of(x.dtype))
    return View(0, layout if shape == x.shape else layout.broadcast_to(shape, "an array"), writable=x.flags.writeable)


def _through_device(
    call: Call, signature: Signature, inputs: Host, resident: dict[str, View], out: np.ndarray | None
) -> np.ndarray:
    stream = call.stream or 0
    with get_device(resident["b"].device if resident else None) as device:
        binding = bind(signature, device, call.request)
        *offsets, size = offsets_of([*(x.nbytes for x in inputs.values()), binding.result.span[1]])
        memory = allocate(size, device, stream)
        try:
            pointers = {name: memory + offset for name, offset in zip((*inputs, "out"), offsets, strict=True)}
            for name, x in inputs.items():
                upload(x, pointers[name], stream)
            for name, view in resident.items():
                streams.order(view.stream or 0, stream)
                pointers[name] = view.pointer
            binding.run(_OWN_POOL, call.values(pointers, stream))
            if out is None or not out.flags.c_contiguous:
                out = np.empty(binding.result.shape, numpy_dtype(binding.result.dtype))
            return download(pointers["out"], out, stream)
        finally:
            driver.cuMemFreeAsync(memory, stream)


def _by_numpy(call: Call, signature: Signature, host: Host, types: tuple[str, ...]) -> np.ndarray:
    problem = problem_of(signature)
    arguments = [host.get(name, x) for name, x in call.extras.items()]
    if "a" in host:
        candidates(problem, typical_gpu(), call.request)  # a bad request is bad here too
        choice.note(problem, call.request)
        with np.errstate(over="ignore"):
            product = reference.product(host["a"], host["b"], host.get("c"), call.alpha, call.beta).astype(np.float32)
        arguments, types = [product, *arguments], ("float32", *types)
    _warn_once()
    return call.function.evaluate(types, arguments) if call.function else np.asarray(arguments[0])


@cache
def _warn_once() -> None:
    warnings.warn("there is no NVIDIA GPU here, so gemm computes host arrays with NumPy", NoGpuWarning, stacklevel=8)
