"""A call as the user made it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gemm import dispatch
from gemm.arrays import DeviceArray, Kind
from gemm.call import Call
from gemm.dispatch import Request
from gemm.function import IDENTITY, ITEMSIZES
from gemm.fusion.lowering import word
from gemm.fusion.traced import Traced
from gemm.fusion.tracing import scalar_type
from gemm.layout import Layout
from gemm.operands import Arrays, check_dtype
from gemm.runtime.launcher import Extras
from gemm.signature import Signature, extra_name


class Seen(NamedTuple):
    """An array's layout and dtype, wherever it is."""

    layout: Layout
    dtype: str
    writable: bool = True

    @classmethod
    def of_host(cls, x: np.ndarray, shape: tuple[int, ...] | None = None) -> "Seen":
        """`shape` is what the array is broadcast to."""
        layout = Layout(x.shape, tuple([stride // (x.itemsize or 1) for stride in x.strides]), x.itemsize)
        layout = layout if shape in (None, x.shape) else layout.broadcast_to(shape or (), "an array")
        return cls(layout, dtype_of(x), x.flags.writeable)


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

    @cached_property
    def extra_names(self) -> list[str]:
        return [extra_name(i, "a" in self.named) for i in range(len(self.extras))]

    @cached_property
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

    def launch(self, call: Call, kind: Kind, like: Any, at: Mapping[str, int], stream: int) -> Any:
        a, b, c = (at.get(name, 0) for name in "abc")
        return call.run(kind, like, a, b, c, at.get("out"), self.words(at), self.alpha, self.beta, stream)

    def extra_types(self, seen: Mapping[str, Seen | DeviceArray]) -> tuple[str, ...]:
        return tuple(
            seen[name].dtype if name in seen else str(scalar_type(x))
            for name, x in zip(self.extra_names, self.extras, strict=True)
        )


def pointers_of(views: Mapping[str, DeviceArray]) -> dict[str, int]:
    return {name: view.pointer for name, view in views.items()}


def dtype_of(x: np.ndarray) -> str:
    return "float32" if x.dtype == np.float32 else str(x.dtype)  # str() takes microseconds
