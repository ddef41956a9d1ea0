"""Enqueues a Program. This is the hot path: one pack of the arguments and one driver call a launch."""

import ctypes
import struct
from threading import get_ident
from typing import Any

from cuda.bindings.driver import CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, cuCtxGetCurrent, cuLaunchKernelEx

from gemm.launch import PER_CALL, Launch, Program
from gemm.runtime.device import Device, checked

_MAX_READY = 64
_pack_into = struct.Struct(PER_CALL).pack_into


class Launcher:
    def __init__(self, program: Program, device: Device) -> None:
        self._program, self._device, self._context = program, device, int(device.context)
        self._functions = {
            launch.kernel: device.kernel(program.source, launch.kernel)
            for launch in program.launches + program.without_product
        }
        # The driver reads a launch's structs without the GIL, so each thread has its own.
        self._ready: dict[tuple[int, int, bool], list[tuple[Any, ...]]] = {}

    def run(self, a: int, b: int, c: int, out: int, workspace: int, alpha: float, beta: float, stream: int) -> None:
        if (a | b | c | out) & 3:
            name = next(name for name, pointer in {"a": a, "b": b, "c": c, "out": out}.items() if pointer & 3)
            raise ValueError(f"{name} does not start at a multiple of 4 bytes")
        if int(cuCtxGetCurrent()[1]) != self._context:
            with self._device:
                return self.run(a, b, c, out, workspace, alpha, beta, stream)
        if not self._program.launches or not alpha:
            alpha = -0.0 if beta else 0.0  # adds nothing to beta * c, not even to -0
        key = (get_ident(), stream, not alpha)
        for function, config, arguments, address, swapped, _ in self._ready.get(key) or self._prepare(key):
            try:
                _pack_into(arguments, 0, b if swapped else a, a if swapped else b, c, out, workspace, alpha, beta)
            except OverflowError:
                raise ValueError(f"alpha and beta must fit float32, not {alpha!r} and {beta!r}") from None
            result = cuLaunchKernelEx(config, function, address, 0)
            if result[0]:
                checked(result)

    def _prepare(self, key: tuple[int, int, bool]) -> list[tuple[Any, ...]]:
        if len(self._ready) >= _MAX_READY:
            self._ready.clear()
        _, stream, without_product = key
        launches = self._program.without_product if without_product else self._program.launches
        ready = self._ready[key] = [self._structs(launch, stream) for launch in launches]
        return ready

    def _structs(self, launch: Launch, stream: int) -> tuple[Any, ...]:
        config = CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = *launch.threads, 1
        config.sharedMemBytes, config.hStream = launch.shared_bytes, stream
        if self._device.gpu.capability >= 90:  # kernels wait for the ones before them by themselves
            early = CUlaunchAttribute()
            early.id = CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            early.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [early], 1
        arguments = ctypes.create_string_buffer(bytes(struct.calcsize(PER_CALL)) + launch.fixed)
        pointers = ctypes.c_void_p(ctypes.addressof(arguments))
        return self._functions[launch.kernel], config, arguments, ctypes.addressof(pointers), launch.swapped, pointers
