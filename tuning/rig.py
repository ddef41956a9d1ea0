"""Checks and times configs on operands of the tuner's own, so that the user's arrays are never touched."""

from functools import partial
from math import sqrt

import numpy as np
from cuda.bindings import driver

from gemm.api.matmul import matmul
from gemm.dispatch import candidates
from gemm.frameworks.device_array import DeviceArray
from gemm.kernels.families import VECTOR_TILE, AnyConfig
from gemm.kernels.program import WORKSPACE_ALIGNMENT
from gemm.problem.dtypes import ITEMSIZES
from gemm.problem.layout import Layout
from gemm.problem.problem import round_up
from gemm.problem.storage import Storage
from gemm.runtime.calling import checked
from gemm.runtime.device import Device
from gemm.runtime.executable import Executable
from gemm.runtime.memory import Memory
from gemm.runtime.view import View
from gemm.tuning.checking import is_right
from gemm.tuning.timing import Timer, copies_for, repeated

PATTERN = 4_000_037  # random floats that repeat through the operands; a prime, so that no row or tile lines up with it
_NAN, _FLOAT = 0xFFFFFFFF, ITEMSIZES["float32"]  # the rig's operands are float32


class Rig:
    """One problem at a time. The device's context must be current."""

    def __init__(self, device: Device) -> None:
        self.device, self.timer = device, Timer(device)
        self._rng = np.random.default_rng(0)
        self._host = self._pattern = self._rng.standard_normal(PATTERN, np.float32)
        self._inputs = self._upload(self._host)
        self._memory: dict[str, tuple[Memory, int]] = {}

    def load(self, storage: Storage) -> None:
        self.problem, signature = storage.problem, storage.signature
        assert signature.a and signature.b
        self._layouts = signature.a, signature.b, storage.out
        a_size, b_size, self._out_size = (round_up(x.span[1], WORKSPACE_ALIGNMENT) // x.itemsize for x in self._layouts)
        copies = copies_for(_FLOAT * (a_size + b_size + self._out_size))
        if (needed := copies * (a_size + b_size)) > self._host.size:
            self._host = np.resize(self._pattern, needed + needed // 4)
            self._inputs = self._upload(self._host)
        first, out = self._inputs.pointer, self._reserve("out", _FLOAT * copies * self._out_size)
        starts = [_FLOAT * i * (a_size + b_size) for i in range(copies)]
        self._sets = [
            (first + at, first + at + _FLOAT * a_size, out + _FLOAT * i * self._out_size) for i, at in enumerate(starts)
        ]

        # Freivalds's test: out @ v against a @ (b @ v) in float64 sees any one wrong element, at the price of one pass.
        a, b = (self._host_view(at, x) for at, x in ((0, signature.a), (a_size, signature.b)))
        v = np.copysign(1, self._rng.standard_normal(b.shape[-1:], np.float32))
        expected = np.einsum("bmk,bk->bm", a, np.einsum("bkn,n->bk", b, v, dtype=np.float64), dtype=np.float64)
        self._v, self._expected = self._upload(v), self._upload(expected.astype(np.float32))

    def operands(self) -> list[tuple[DeviceArray, ...]]:
        """Each rotating set of a, b and out."""
        return [tuple(map(self._view, pointers, self._layouts)) for pointers in self._sets]

    def microseconds(self, config: AnyConfig, hopeless: float = float("inf")) -> float | None:
        """None if the config's result is wrong on a poisoned output and workspace.

        If its first run is over `hopeless` microseconds, that time stands.
        """
        program, stream = candidates.program(self.problem, config, self.device.gpu), self.timer.stream
        workspace = self._reserve("workspace", program.workspace_size)
        run = Executable(program, self.device).run
        calls = [partial(run, a, b, 0, out, (), workspace, 1.0, 0.0, stream) for a, b, out in self._sets]
        checked(driver.cuMemsetD32Async(self._sets[0][2], _NAN, self._out_size, stream))
        checked(driver.cuMemsetD32Async(workspace, _NAN, program.workspace_size // _FLOAT, stream))
        first = self.timer.once(calls[0])
        if not self._is_right():
            return None
        return first if first > hopeless else self.timer.microseconds(repeated(calls, self.problem.flops))

    def _is_right(self) -> bool:
        p, multiply = self.problem, partial(matmul, tile=str(VECTOR_TILE), stream=self.timer.stream)
        miss = multiply(self._view(self._sets[0][2], self._layouts[2]), self._v, c=self._expected, beta=-1.0)
        flat = self._view(miss.pointer, Layout.dense((miss.view.layout.size,)))
        norm = sqrt(multiply(flat, flat).to_numpy())
        return is_right(norm / sqrt(p.flops), (sqrt(p.k) + sqrt(p.n)) ** 2)  # the test's own sums are n deep

    def _view(self, pointer: int, layout: Layout) -> DeviceArray:
        return DeviceArray(View(pointer, layout, self.device.index, self.timer.stream))

    def _host_view(self, start: int, layout: Layout) -> np.ndarray:
        return np.lib.stride_tricks.as_strided(self._host[start:], layout.shape, layout.byte_strides)

    def _upload(self, x: np.ndarray) -> DeviceArray:
        return DeviceArray.from_numpy(x, self.device, self.timer.stream)

    def _reserve(self, name: str, size: int) -> int:
        if name not in self._memory or self._memory[name][1] < size:
            self._memory.pop(name, None)
            self._memory[name] = Memory(size, self.device, self.timer.stream), size
        return self._memory[name][0].pointer
