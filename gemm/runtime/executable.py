"""A Program loaded on a device. This is the hot path: one pack of the arguments and one driver call a launch."""

import ctypes
import struct
import threading
from itertools import product
from typing import Any, NamedTuple

from cuda.bindings import driver
from cuda.bindings.driver import cuLaunchKernelEx

from gemm.base import memo
from gemm.kernels.common.arguments import HEAD, arguments_for
from gemm.kernels.program import Launch, Program
from gemm.runtime.device import Device, checked

Extras = tuple[int, ...]  # a pointer for each of a function's arrays, and the bits of each scalar

_MAX_STREAMS = 64
_ADDRESS = struct.Struct("P")
_pack_head = HEAD.pack_into
_STARTS_EARLY = [driver.CUlaunchAttribute()]
_STARTS_EARLY[0].id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
_STARTS_EARLY[0].value.programmaticStreamSerializationAllowed = 1


class Values(NamedTuple):
    """What changes from run to run, in the order in which `Executable.run` takes it. An absent array is 0."""

    a: int = 0
    b: int = 0
    c: int = 0
    out: int = 0
    extras: Extras = ()
    workspace: int = 0
    alpha: float = 1.0
    beta: float = 0.0
    stream: int = 0


class _Ready:
    """A launch on one stream as the driver takes it, but for its Values."""

    __slots__ = ("arguments", "config", "function", "parameters", "swapped")

    def __init__(self, launch: Launch, function: Any, fixed_offset: int, early: bool, stream: int) -> None:
        self.function, self.swapped = function, launch.swapped
        self.config = config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = *launch.threads, 1
        config.sharedMemBytes, config.hStream = launch.shared_bytes, stream
        if early:
            config.attrs, config.numAttrs = _STARTS_EARLY, 1
        # The struct, and then the list of parameters, which is the struct's address alone.
        self.arguments = bytearray(bytes(fixed_offset) + launch.fixed + bytes(_ADDRESS.size))
        start, size = ctypes.addressof(ctypes.c_char.from_buffer(self.arguments)), fixed_offset + len(launch.fixed)
        _ADDRESS.pack_into(self.arguments, size, start)
        self.parameters = start + size


class _PerThread(threading.local):
    """By stream. The driver reads a launch's arguments without the GIL, so no two threads share them."""

    def __init__(self) -> None:
        self.with_product: dict[int, list[_Ready]] = {}
        self.without_product: dict[int, list[_Ready]] = {}


class Executable:
    def __init__(self, program: Program, device: Device) -> None:
        self.program, self.device = program, device
        self._arguments = arguments_for(program.function)
        self._has_product = bool(program.launches)
        self._odd_bits = max(program.itemsizes[:4]) - 1
        self._functions = device.kernels(program.launches)
        self._mine = _PerThread()
        self.run = self._run_along_outer_axes if program.outer else self._run

    def _run(
        self, a: int, b: int, c: int, out: int, extras: Extras, workspace: int, alpha: float, beta: float, stream: int
    ) -> None:
        if (a | b | c | out) & self._odd_bits or extras:
            self._check_alignment(a, b, c, out, *extras)
        if alpha and self._has_product:
            launches = self._mine.with_product.get(stream) or self._prepare(stream, True)
        else:
            launches = self._mine.without_product.get(stream) or self._prepare(stream, False)
            alpha = -0.0 if beta else 0.0  # adds nothing to beta * c, not even to -0
        for launch in launches:
            if launch.swapped:
                _pack_head(launch.arguments, 0, b, a, c, out, workspace, alpha, beta)
            else:
                _pack_head(launch.arguments, 0, a, b, c, out, workspace, alpha, beta)
            if extras:
                self._arguments.extras.pack_into(launch.arguments, HEAD.size, *extras)
            if cuLaunchKernelEx(launch.config, launch.function, launch.parameters, 0)[0]:
                with self.device:  # the driver refuses a launch while another context, or none, is current
                    checked(cuLaunchKernelEx(launch.config, launch.function, launch.parameters, 0))

    def _run_along_outer_axes(
        self, a: int, b: int, c: int, out: int, extras: Extras, workspace: int, alpha: float, beta: float, stream: int
    ) -> None:
        axes = self.program.outer
        for index in product(*(range(axis.size) for axis in axes)):
            at_out, at_c, *at_extras, at_a, at_b = (
                start + sum(i * axis.strides[array] for i, axis in zip(index, axes, strict=True))
                for array, start in enumerate((out, c, *extras, a, b))
            )
            self._run(at_a, at_b, at_c, at_out, tuple(at_extras), workspace, alpha, beta, stream)

    def _check_alignment(self, *pointers: int) -> None:
        for number, size in enumerate(self.program.itemsizes):
            if pointers[number] % size:
                name = ("a", "b", "c", "out", "an elementwise operand")[min(number, 4)]
                raise ValueError(f"{name} does not start at a multiple of {size} bytes")

    def _prepare(self, stream: int, with_product: bool) -> list[_Ready]:
        offset, early = self._arguments.fixed_offset, self.device.gpu.starts_kernels_early
        launches = self.program.launches if with_product else self.program.without_product
        functions = self._functions if with_product else self.device.kernels(launches)
        ready = [_Ready(*pair, offset, early, stream) for pair in zip(launches, functions, strict=True)]
        mine = self._mine.with_product if with_product else self._mine.without_product
        return memo.remember(mine, stream, ready, _MAX_STREAMS)
