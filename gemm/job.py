"""A call as the user made it, and the checked way to run one: on device arrays, on host arrays, or without a GPU."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gemm import dispatch, recording, reference
from gemm.arrays import KINDS, DeviceArray, Kind
from gemm.call import Call, prepare
from gemm.dispatch import Request
from gemm.errors import NoGpuWarning
from gemm.function import IDENTITY, ITEMSIZES
from gemm.fusion.lowering import word
from gemm.fusion.traced import Traced
from gemm.fusion.tracing import scalar_type
from gemm.hardware import typical_gpu
from gemm.layout import Layout
from gemm.operands import Arrays, are_on_host, borrowed, check_dtype
from gemm.runtime import streams
from gemm.runtime.device import device_count, get_device
from gemm.runtime.launcher import Extras
from gemm.signature import Signature, check_out, extra_name, problem_of


class Seen(NamedTuple):
    """An array's layout and dtype, wherever it is."""

    layout: Layout
    dtype: str
    writable: bool = True

    @classmethod
    def of_host(cls, x: np.ndarray) -> "Seen":
        strides = tuple([stride // (x.itemsize or 1) for stride in x.strides])
        return cls(Layout(x.shape, strides, x.itemsize), dtype_of(x), x.flags.writeable)


@dataclass(frozen=True)
class Job:
    """`named` has a, b, c and out, as far as given. Without a and b, the job is the function alone."""

    named: Arrays
    function: Traced | None = None
    extras: tuple[Any, ...] = ()  # the function's arrays and numbers
    alpha: float = 1.0
    beta: float = 0.0
    request: Request = dispatch.DEFAULT
    ready: int = 0
    stream: Any = None

    @property
    def extra_names(self) -> list[str]:
        return [extra_name(i, "a" in self.named) for i in range(len(self.extras))]

    @property
    def arrays(self) -> Arrays:
        """Every array. The first one's kind is the result's."""
        extras = {name: x for name, x in zip(self.extra_names, self.extras, strict=True) if not scalar_type(x)}
        return self.named | extras if "a" in self.named else extras | self.named

    def signature(self, seen: Mapping[str, Seen | DeviceArray]) -> Signature:
        """Checks the dtypes of the arrays in `seen`."""
        arrays, function = self.arrays, IDENTITY
        for name in [name for name in seen if name != "out"]:
            check_dtype(name, arrays.get(name), seen[name].dtype, ("float32",) if name in self.named else ITEMSIZES)
        if self.function:
            scalars = tuple(name not in seen for name in self.extra_names)
            function = self.function.lowered(self.extra_types(seen), scalars, "a" in self.named)
        if "out" in seen:
            check_dtype("out", arrays["out"], seen["out"].dtype, (function.result,))
            if not seen["out"].writable:
                raise ValueError("out is read-only")
        a, b, c, out, *extras = (
            seen[name].layout if name in seen else None for name in ("a", "b", "c", "out", *self.extra_names)
        )
        return Signature(a, b, c, out, tuple(extras), function, self.ready)

    def words(self, pointers: Mapping[str, int]) -> Extras:
        return tuple(
            pointers[name] if name in pointers else word(x)
            for name, x in zip(self.extra_names, self.extras, strict=True)
        )

    def run(self) -> tuple[Any, Call | None]:
        """The result, and the prepared call if the arrays were on a GPU."""
        arrays = self.arrays
        resident = {name: x for name, x in arrays.items() if type(x) is DeviceArray and x.from_host}
        others = {name: x for name, x in arrays.items() if name not in resident}
        result, call = (self._on_host(others, resident), None) if are_on_host(others) else self._on_device(arrays)
        if "out" in arrays:
            result = arrays["out"]
            KINDS[type(result)].written((result,))
        return result, call

    def launch(self, call: Call, kind: Kind, like: Any, at: Mapping[str, int], stream: int) -> Any:
        a, b, c = (at.get(name, 0) for name in "abc")
        return call.run(kind, like, a, b, c, at.get("out"), self.words(at), self.alpha, self.beta, stream)

    def extra_types(self, seen: Mapping[str, Seen | DeviceArray]) -> tuple[str, ...]:
        return tuple(
            seen[name].dtype if name in seen else str(scalar_type(x))
            for name, x in zip(self.extra_names, self.extras, strict=True)
        )

    def _on_device(self, arrays: Arrays) -> tuple[Any, Call]:
        with borrowed(arrays, self.stream) as site:
            call = prepare(self.signature(site.views), site.device, self.request)
            result = self.launch(call, site.kind, site.like, pointers_of(site.views), site.stream)
            site.kept.append(result)
        return None if result is None else site.kind.export(result), call

    def _on_host(self, arrays: Arrays, resident: dict[str, DeviceArray]) -> Any:
        host = {name: KINDS[type(x)].to_numpy(x) for name, x in arrays.items()}
        seen = {name: Seen.of_host(x) for name, x in host.items()}
        signature, out = self.signature({**seen, **resident}), host.pop("out", None)
        if device_count():
            if out is not None:
                check_out(seen["out"].layout, signature.shape)
            result = self._through_device(host, resident, out)
        else:
            problem = problem_of(signature)[0]
            if "a" in host:
                dispatch.candidates(problem, typical_gpu("sm_90"), self.request)  # a bad request is bad here too
                recording.note(problem, self.request.precision)
            result = self._by_numpy(host, self.extra_types(seen))
            if out is not None:
                out[...] = result
        return KINDS[type(next(iter(arrays.values())))].from_numpy(result)

    def _through_device(
        self, host: dict[str, np.ndarray], resident: dict[str, DeviceArray], out: np.ndarray | None
    ) -> np.ndarray:
        device = get_device(resident["b"].device if resident else None)
        stream = 0 if self.stream is None else streams.handle_of(self.stream)
        with device:
            views = {name: DeviceArray.from_numpy(x, device, stream) for name, x in host.items()} | resident
            for view in resident.values():
                streams.order(view.stream or 0, stream)
            call = prepare(self.signature(views), device, self.request)
            result: DeviceArray = self.launch(call, KINDS[DeviceArray], None, pointers_of(views), stream)
            return result.to_numpy(out)

    def _by_numpy(self, host: dict[str, np.ndarray], types: tuple[str, ...]) -> np.ndarray:
        _warn_once()
        arguments = [host.get(name, x) for name, x in zip(self.extra_names, self.extras, strict=True)]
        if "a" in host:
            with np.errstate(over="ignore"):
                product = reference.product(host["a"], host["b"], host.get("c"), self.alpha, self.beta).astype(
                    np.float32
                )
            if self.function is None:
                return product
            arguments, types = [product, *arguments], ("float32", *types)
        assert self.function is not None
        return self.function.evaluate(types, arguments)


def pointers_of(views: Mapping[str, DeviceArray]) -> dict[str, int]:
    return {name: view.pointer for name, view in views.items()}


def dtype_of(x: np.ndarray) -> str:
    return "float32" if x.dtype == np.float32 else str(x.dtype)  # str() takes microseconds


@cache
def _warn_once() -> None:
    warnings.warn("there is no NVIDIA GPU here, so gemm computes host arrays with NumPy", NoGpuWarning, stacklevel=6)
