"""What each kernel would write, worked out by NumPy from its packed arguments. A simulated cubin is its source."""

import ctypes
import re
from functools import cache
from types import SimpleNamespace

import numpy as np

from gemm.fusion import lowering
from gemm.kernels.ampere import probe
from gemm.kernels.common.arguments import arguments_for
from gemm.kernels.split.adder import ADDERS
from gemm.kernels.split.preparation import Regions
from gemm.problem.dtypes import numpy_dtype
from gemm.problem.function import Function
from gemm.runtime import nvrtc, workers

REAL_COMPILER = {
    (nvrtc, "compile_source"): nvrtc.compile_source,
    (workers, "_launch"): workers._launch,
}
PREPARED = 0x5EED  # what a preparing kernel leaves in its region, for the next one to find

_graphs = {}  # of each generated function, by its C++


@cache
def install():
    def lower(graph, dtypes, scalars, fused, lower=lowering.lower):
        function = lower(graph, dtypes, scalars, fused)
        _graphs[function.body] = graph, dtypes, fused
        return function

    lowering.lower = lower
    nvrtc.compile_source = lambda source, target: nvrtc.Compiled(source.encode(), "", "")
    workers._launch = lambda order: None


def array_at(address, dtype, shape, strides):
    dtype = np.dtype(dtype)
    assert address >= 4096 or 0 in shape, f"a kernel touched the address {address:#x}"
    assert address % dtype.itemsize == 0, f"a kernel touched the misaligned address {address:#x}"
    strides = tuple(int(stride) * dtype.itemsize for stride in strides)
    interface = {"data": (int(address) or 4096, False), "shape": shape, "strides": strides, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"typestr": f"<u{dtype.itemsize}"})).view(dtype)


def _struct(slots):
    arguments = arguments_for(Function(extra_bytes=(0,) * slots))
    fields = [
        (name, f"<{code}", (length,) if length > 1 or name == "extras" else ())
        for name, code, length in arguments.fields
    ]
    return np.dtype([(name, code, (slots, 5) if name == "extra_strides" else shape) for name, code, shape in fields])


def module_of(source):
    return Probe() if source == probe.SOURCE else Module(source)


class Probe:
    kernels, adder, rate = (probe.NAME,), ADDERS["Hopper"], 1300

    def __init__(self):
        self.findings = np.zeros(probe.COUNT + 1, np.float32)

    def read(self, address):
        return np.frombuffer(ctypes.string_at(address, probe.COUNT * probe.TRIAL.itemsize), probe.TRIAL)

    def run(self, kernel, trials):
        self.findings[:] = *probe.sums_by(self.adder, trials), self.rate


class Module:
    def __init__(self, source):
        self.source, self.kernels = source, re.findall(r"^(\w+)\(const __grid_constant__", source, re.M)
        self._body = re.search(r"Words extra\) {\s*(.*?)\s*}\n};", source, re.S)[1]
        self._result_bytes = int(re.search(r"kResultBytes = (\d)", source)[1])
        self._extras = [tuple(map(int, found)) for found in re.findall(r"Extra{(\d), (\d), (\d)}", source)]
        self._struct = _struct(max(len(self._extras), 1))

    def read(self, address):
        values = np.frombuffer(ctypes.string_at(address, self._struct.itemsize), self._struct)[0]
        return SimpleNamespace(**{name: values[name].tolist() for name in self._struct.names})

    def run(self, kernel, args):
        with np.errstate(all="ignore"):
            getattr(self, f"_{kernel.split('_')[1]}")(args)

    def _multiply(self, args):
        if "simt.cuh" in self.source:
            assert 1 in args.a_strides[:2] and 1 in args.b_strides[:2], "CUTLASS needs a contiguous axis"
        if "kPresplit = 1" in self.source:
            packed = Regions(*args.packed).planes
            assert _mark(args.b + packed if packed else _region(args, "planes")) == PREPARED
        a = _matrices(args, args.a, args.a_strides, args.m, args.k)
        b = _matrices(args, args.b, args.b_strides, args.n, args.k)
        columns = slice(args.first_col, args.end_col)
        for number in range(args.slices[0]):
            part = slice(number * args.slice_length, (number + 1) * args.slice_length)
            sums = a[..., part].astype(float) @ b[..., part].astype(float).mT
            if args.slices[0] == 1:
                return self._store(args, sums, columns)
            start = args.workspace + 4 * number * args.partial_size
            _matrices(args, start, args.partial_strides, args.m, args.n)[..., columns] = sums[..., columns]

    def _finish(self, args):
        shape = (args.slices[0], *args.batch[::-1], args.m, -(-args.n // 4) * 4)
        partials = array_at(args.workspace, "f", (args.slices[0], args.partial_size), (args.partial_size, 1))
        self._store(args, partials.reshape(shape)[..., : args.n].sum(0, float))

    def _map(self, args):
        self._store(args, 0.0)

    def _survey(self, args):
        _mark(_region(args, "maxima"))[...] = PREPARED

    def _tally(self, args):
        assert _mark(_region(args, "maxima")) == PREPARED
        _mark(_region(args, "evidence"))[...] = PREPARED

    def _presplit(self, args):
        _mark(_region(args, "planes"))[...] = PREPARED

    def _store(self, args, sums, columns=slice(None)):
        def result_like(address, strides, dtype="f"):
            return _matrices(args, address, strides, args.m, args.n, dtype)

        x = (
            args.alpha * sums + args.beta * result_like(args.c, args.c_strides).astype(float)
            if args.beta
            else args.alpha * sums
        )
        x = np.float32(x)
        if self._body == "return extra(0);":
            x = result_like(args.extras[0], args.extra_strides[0], f"u{self._result_bytes}").copy()
        elif self._body != "return x;":
            graph, dtypes, fused = _graphs[self._body]
            operands = [x] * fused
            for dtype, word, strides, (size, along, across) in zip(
                dtypes[fused:], args.extras, args.extra_strides, self._extras, strict=False
            ):
                stored = numpy_dtype({"float": "float32", "int": "int32"}.get(dtype, dtype))
                if not size:
                    operands.append(np.array([word], f"u{stored.itemsize}").view(stored)[0])
                    continue
                assert strides[:2].count(0) >= along + across, "the kernel was compiled for an array that repeats"
                operands.append(result_like(word, strides, stored))
            x = lowering.evaluate(graph, dtypes, operands)
        result_like(args.out, args.out_strides, x.dtype)[..., columns] = x[..., columns] if x.ndim else x


def _matrices(args, address, strides, rows, cols, dtype="f"):
    row, col, *batch = strides
    return array_at(address, dtype, (*args.batch[::-1], rows, cols), (*batch[::-1], row, col))


def _region(args, name):
    return args.workspace + getattr(Regions(*args.regions), name)


def _mark(address):
    return array_at(address, np.uint32, (1,), (1,))
