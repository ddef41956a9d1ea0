"""A Program loaded on a device. This is the hot path: one pack of the arguments and one driver call a launch."""

import ctypes
import struct
from collections.abc import Callable
from itertools import product, zip_longest
from operator import add
from threading import get_ident
from typing import Any, NamedTuple

from cuda.bindings.driver import cuLaunchKernelEx

from gemm.base import memo
from gemm.kernels.common.arguments import HEAD, arguments_for
from gemm.kernels.program import Launch, Program
from gemm.runtime.calling import checked, configuration
from gemm.runtime.device import Device

Extras = tuple[int, ...]  # a pointer for each of a function's arrays, and the bits of each scalar

_MAX_STREAMS = 256  # counted for each thread
_ADDRESS = struct.Struct("P")
_pack_head = HEAD.pack_into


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


# Launches in a row that share their arguments: the struct, the address of a list of parameters that has its address,
# the first's `swapped` and `advance`, and each launch's configuration and function. A program keeps one for each shape
# that it meets, so they are plain tuples, which burden the garbage collector least.
_Ready = tuple[bytearray, int, bool, tuple[int, ...], tuple[tuple[Any, Any], ...]]


def _ready(first: Launch, fixed_offset: int, kernels: tuple[tuple[Any, Any], ...]) -> _Ready:
    arguments = bytearray(bytes(fixed_offset) + first.fixed + bytes(_ADDRESS.size))
    start, size = ctypes.addressof(ctypes.c_char.from_buffer(arguments)), fixed_offset + len(first.fixed)
    _ADDRESS.pack_into(arguments, size, start)
    return arguments, start + size, first.swapped, first.advance, kernels


class Executable:
    def __init__(self, program: Program, device: Device) -> None:
        self.program, self.device = program, device
        self._arguments = arguments_for(program.function)
        self._has_product = bool(program.launches)
        self._odd_bits = max(program.itemsizes[:4]) - 1
        self._functions = device.kernels(program.launches)
        # By thread and stream. The driver reads a launch's arguments without the GIL, so no two threads share them.
        self._with_product: dict[tuple[int, int], tuple[_Ready, ...]] = {}
        self._without_product: dict[tuple[int, int], tuple[_Ready, ...]] = {}

    @property
    def run(self) -> Callable[..., None]:
        """Takes the Values."""
        return self._run_along_outer_axes if self.program.outer else self._run

    def _run(
        self, a: int, b: int, c: int, out: int, extras: Extras, workspace: int, alpha: float, beta: float, stream: int
    ) -> None:
        if (a | b | c | out) & self._odd_bits or extras:
            self._check_alignment(a, b, c, out, *extras)
        if alpha and self._has_product:
            launches = self._with_product.get((get_ident(), stream)) or self._prepare(stream, True)
        else:
            launches = self._without_product.get((get_ident(), stream)) or self._prepare(stream, False)
            alpha = -0.0 if beta else 0.0  # adds nothing to beta * c, not even to -0
        for arguments, parameters, swapped, advance, kernels in launches:
            if advance:
                out, c, *moved, a, b = map(add, (out, c, *extras, a, b), advance)
                extras = tuple(moved)
            if swapped:
                _pack_head(arguments, 0, b, a, c, out, workspace, alpha, beta)
            else:
                _pack_head(arguments, 0, a, b, c, out, workspace, alpha, beta)
            if extras:
                self._arguments.extras.pack_into(arguments, HEAD.size, *extras)
            for config, function in kernels:
                if cuLaunchKernelEx(config, function, parameters, 0)[0]:
                    with self.device:  # the driver refuses a launch while another context, or none, is current
                        checked(cuLaunchKernelEx(config, function, parameters, 0))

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

    def _prepare(self, stream: int, with_product: bool) -> tuple[_Ready, ...]:
        offset, early = self._arguments.fixed_offset, self.device.gpu.starts_kernels_early
        launches = self.program.launches if with_product else self.program.without_product
        functions = self._functions if with_product else self.device.kernels(launches)
        ready, kernels, first = [], [], None
        for x, after, function in zip_longest(launches, launches[1:], functions):
            first = first or x
            kernels.append(
                (configuration(x.blocks, x.threads, x.shared_bytes, early and x.may_start_early, stream), function)
            )
            if not after or after.fixed is not x.fixed or after.advance:
                ready.append(_ready(first, offset, tuple(kernels)))
                kernels, first = [], None
        kept = self._with_product if with_product else self._without_product
        return memo.remember(kept, (get_ident(), stream), tuple(ready), _MAX_STREAMS)
