"""Enqueues a Program. This is the hot path: one pack of the arguments and one driver call a launch."""

import ctypes
import threading
from typing import Any

from cuda.bindings import driver
from cuda.bindings.driver import cuLaunchKernelEx

from gemm import memo
from gemm.function import ITEMSIZES
from gemm.launch import HEAD, Launch, Program, extras_struct
from gemm.runtime.device import Device, checked

Extras = tuple[int, ...]  # a pointer for each of a function's arrays, and the bits of each scalar

_MAX_STREAMS = 64
_pack_head = HEAD.pack_into


class _Structs(threading.local):
    """Each stream's launches, ready but for their head. The driver reads them without the GIL, hence one per thread."""

    def __init__(self) -> None:
        self.with_product: dict[int, list[tuple[Any, ...]]] = {}
        self.without_product: dict[int, list[tuple[Any, ...]]] = {}


class Launcher:
    def __init__(self, program: Program, device: Device) -> None:
        self._program, self._device = program, device
        self._extras = extras_struct(program.function)
        self._pack_extras = self._extras.pack_into
        self._has_product = bool(program.launches)
        self._functions = {
            launch.kernel: device.kernel(program.source, launch.kernel)
            for launch in program.launches + program.without_product
        }
        self._mine = _Structs()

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
        if a & 3 or b & 3 or c & 3 or out & 3 or extras:
            self._check_alignment(a, b, c, out, extras)
        if alpha and self._has_product:
            ready = self._mine.with_product.get(stream) or self._prepare(stream, True)
        else:
            ready = self._mine.without_product.get(stream) or self._prepare(stream, False)
            alpha = -0.0 if beta else 0.0  # adds nothing to beta * c, not even to -0
        for function, config, arguments, address, swapped, _ in ready:
            _pack_head(arguments, 0, b if swapped else a, a if swapped else b, c, out, workspace, alpha, beta)
            if extras:
                self._pack_extras(arguments, HEAD.size, *extras)
            if cuLaunchKernelEx(config, function, address, 0)[0]:
                with self._device:  # the driver refuses a launch while another context, or none, is current
                    checked(cuLaunchKernelEx(config, function, address, 0))

    def _check_alignment(self, a: int, b: int, c: int, out: int, extras: Extras) -> None:
        names = ("a", "b", "c", "out", *["an elementwise operand"] * len(extras))
        sizes = (4, 4, 4, ITEMSIZES[self._program.function.result], *self._program.function.extra_bytes)
        for name, pointer, size in zip(names, (a, b, c, out, *extras), sizes, strict=True):
            if size and pointer % size:
                raise ValueError(f"{name} does not start at a multiple of {size} bytes")

    def _prepare(self, stream: int, with_product: bool) -> list[tuple[Any, ...]]:
        launches = self._program.launches if with_product else self._program.without_product
        ready = self._mine.with_product if with_product else self._mine.without_product
        return memo.remember(ready, stream, [self._structs(launch, stream) for launch in launches], _MAX_STREAMS)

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
        arguments = ctypes.create_string_buffer(bytes(HEAD.size + self._extras.size) + launch.fixed)
        pointers = ctypes.c_void_p(ctypes.addressof(arguments))
        return self._functions[launch.kernel], config, arguments, ctypes.addressof(pointers), launch.swapped, pointers
