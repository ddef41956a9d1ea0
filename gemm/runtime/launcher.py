"""Enqueues a Program. This is the hot path: one pack of the arguments and one driver call a launch."""

import ctypes
from threading import get_ident
from typing import Any

from cuda.bindings import driver
from cuda.bindings.driver import cuLaunchKernelEx

from gemm import memo
from gemm.function import ITEMSIZES
from gemm.launch import Launch, Program, per_call
from gemm.runtime.device import Device, checked

Extras = tuple[int, ...]  # a pointer for each of a function's arrays, and the bits of each scalar

_MAX_READY = 64


class Launcher:
    def __init__(self, program: Program, device: Device) -> None:
        self._program, self._device = program, device
        self._head = per_call(program.function)
        self._pack_into = self._head.pack_into
        self._out_mask = ITEMSIZES[program.function.result] - 1
        self._has_product = bool(program.launches)
        self._functions = {
            launch.kernel: device.kernel(program.source, launch.kernel)
            for launch in program.launches + program.without_product
        }
        # The driver reads a launch's structs without the GIL, so each thread has its own.
        self._ready: dict[tuple[int, int, bool], list[tuple[Any, ...]]] = {}

    def run(
        self,
        a: int,
        b: int,
        c: int,
        out: int,
        extras: Extras,
        workspace: int,
        alpha: float,
        beta: float,
        stream: int,
    ) -> None:
        if (a | b | c) & 3 or out & self._out_mask or extras:
            self._check_alignment(a, b, c, out, extras)
        if alpha and self._has_product:
            key = (get_ident(), stream, True)
        else:
            key, alpha = (get_ident(), stream, False), -0.0 if beta else 0.0  # adds nothing to beta * c, not even to -0
        for function, config, arguments, address, swapped, _ in self._ready.get(key) or self._prepare(key):
            if swapped:
                self._pack_into(arguments, 0, b, a, c, out, workspace, alpha, beta, *extras)
            else:
                self._pack_into(arguments, 0, a, b, c, out, workspace, alpha, beta, *extras)
            if cuLaunchKernelEx(config, function, address, 0)[0]:
                with self._device:  # the driver refuses a launch while another context, or none, is current
                    checked(cuLaunchKernelEx(config, function, address, 0))

    def _check_alignment(self, a: int, b: int, c: int, out: int, extras: Extras) -> None:
        names = ("a", "b", "c", "out", *["an elementwise operand"] * len(extras))
        sizes = (4, 4, 4, self._out_mask + 1, *self._program.function.extra_bytes)
        for name, pointer, size in zip(names, (a, b, c, out, *extras), sizes, strict=True):
            if size and pointer % size:
                raise ValueError(f"{name} does not start at a multiple of {size} bytes")

    def _prepare(self, key: tuple[int, int, bool]) -> list[tuple[Any, ...]]:
        _, stream, with_product = key
        launches = self._program.launches if with_product else self._program.without_product
        return memo.remember(self._ready, key, [self._structs(launch, stream) for launch in launches], _MAX_READY)

    def _structs(self, launch: Launch, stream: int) -> tuple[Any, ...]:
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = *launch.threads, 1
        config.sharedMemBytes, config.hStream = launch.shared_bytes, stream
        if self._device.gpu.starts_kernels_early:
            early = driver.CUlaunchAttribute()
            early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            early.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [early], 1
        arguments = ctypes.create_string_buffer(bytes(self._head.size) + launch.fixed)
        pointers = ctypes.c_void_p(ctypes.addressof(arguments))
        return self._functions[launch.kernel], config, arguments, ctypes.addressof(pointers), launch.swapped, pointers
