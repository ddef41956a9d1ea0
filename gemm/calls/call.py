"""A call's arguments, checked. Every entry point and framework makes one of these, and so refuses the same things."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

from gemm.calls.packed import Packed
from gemm.dispatch.request import DEFAULT, Request
from gemm.fusion.lowering import word
from gemm.fusion.traced import Traced
from gemm.fusion.tracing import scalar_type
from gemm.problem.dtypes import ITEMSIZES, OPERAND_DTYPES
from gemm.problem.function import IDENTITY
from gemm.problem.signature import Signature, extra_name
from gemm.runtime.coefficients import ONE, coefficients
from gemm.runtime.executable import Values
from gemm.runtime.framework import POINTERS, Array, Framework
from gemm.runtime.streams import handle_of
from gemm.runtime.view import View

Finder = Callable[[Array, str], Framework]  # an array's framework, or an error that uses its name

_traced_operator = cache(Traced)


class Call:
    """Without a and b it is an elementwise function alone. What depends on layouts is checked by `signature`."""

    def __init__(
        self,
        find: Finder,
        named: Mapping[str, Array],
        function: object = None,
        extras: object = (),
        alpha: object = ONE,
        beta: object = None,
        request: Request = DEFAULT,
        stream: object = None,
    ) -> None:
        """`named` has a, b, c, out and workspace. One that is left out, or None after a and b, was not given."""
        named = {name: x for name, x in named.items() if x is not None or name in ("a", "b")}
        self.packed: Packed | None = named["b"] if "a" in named and type(named["b"]) is Packed else None
        if self.packed:
            named["b"] = self.packed.values
        self.alpha, self.beta = coefficients(alpha, beta, "c" in named)
        self.function, given = checked_epilogue(function, extras)
        self.extras = {extra_name(i, "a" in named): x for i, x in enumerate(given)}  # arrays and numbers
        self.request, self.stream = request, None if stream is None else handle_of(stream)
        # The arrays go by the names that errors use.
        arrays = {name: x for name, x in self.extras.items() if not scalar_type(x)}
        self.arrays: dict[str, Array] = named | arrays if "a" in named else arrays | named
        self.frameworks = {name: find(x, name) for name, x in self.arrays.items()}
        self.leader = next((name for name, x in self.frameworks.items() if x is not POINTERS), "a")

    @property
    def framework(self) -> Framework:
        """The first array's, which gives the stream, the memory and the result's type."""
        return self.frameworks[self.leader]

    def is_on_host(self) -> bool:
        places: dict[bool, str] = {}
        for name, x in self.arrays.items():
            if not (name == "b" and self.packed and self.packed.from_host):
                places.setdefault(self.frameworks[name].is_on_host(x), name)
        if len(places) > 1:
            host, device = places[True], places[False]
            raise TypeError(f"{host} is on the host and {device} is on a GPU: {self.frameworks[host].to_device}")
        return True in places

    def refuse_transformed(self, what: str) -> None:
        """For a `what` that only launches kernels, behind the framework's back."""
        for name, x in self.arrays.items():
            if state := self.frameworks[name].is_transformed(x):
                raise ValueError(
                    f"{name} {state}, which {what} would drop: "
                    "use the framework's own operations, or detach it outside any transform"
                )

    def signature(self, views: Mapping[str, View]) -> Signature:
        """From the arrays' views, whose dtypes it checks."""
        function, layouts = IDENTITY, {name: view.layout for name, view in views.items()}
        for name, layout in layouts.items():
            if name in self.extras or name in ("a", "b", "c"):
                self.check_dtype(name, layout.dtype, ITEMSIZES if name in self.extras else OPERAND_DTYPES)
        if self.function:
            scalars = tuple([name not in views for name in self.extras])
            function = self.function.lowered(self.extra_types(views), scalars, "a" in self.arrays)
        if "out" in views:
            self.check_dtype("out", layouts["out"].dtype, (function.result,))
            if not views["out"].writable:
                raise ValueError("out is read-only")
        a, b, c, out, *extras = map(layouts.get, ("a", "b", "c", "out", *self.extras))
        packed = self.packed.offset if self.packed else 0
        return Signature(a, b, c, out, tuple(extras), function, packed, self.request.batch_invariant)

    def check_dtype(self, name: str, dtype: str, allowed: Collection[str] = OPERAND_DTYPES) -> None:
        if dtype not in allowed:
            remedy = f": {self.frameworks[name].to_float32}" if "float32" in allowed else ""
            raise TypeError(f"{name} is {dtype}, not {' or '.join(allowed)}{remedy}")

    def extra_types(self, views: Mapping[str, View]) -> tuple[str, ...]:
        return tuple(
            [views[name].layout.dtype if name in views else str(scalar_type(x)) for name, x in self.extras.items()]
        )

    def values(self, pointers: Mapping[str, int], stream: int) -> Values:
        at = pointers.get
        extras = tuple([pointers[name] if name in pointers else word(x) for name, x in self.extras.items()])
        return Values(
            at("a", 0), at("b", 0), at("c", 0), at("out", 0), extras, at("workspace", 0), self.alpha, self.beta, stream
        )


def checked_epilogue(epilogue: object, arguments: object) -> tuple[Traced | None, Sequence[object]]:
    if not isinstance(arguments, tuple | list):
        raise TypeError(f"epilogue_args must be a tuple, as in epilogue_args=(bias,), not {type(arguments).__name__}")
    if epilogue is None and arguments:
        raise ValueError("epilogue_args needs an epilogue")
    if epilogue is None or isinstance(epilogue, Traced):
        return epilogue, arguments
    if callable(epilogue) and getattr(epilogue, "__module__", None) == "gemm.ops":
        return _traced_operator(epilogue), arguments
    raise TypeError("epilogue must be one of gemm.ops, or a function marked with @gemm.elementwise")
