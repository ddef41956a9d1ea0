"""The parameter of the JAX primitive: a product whose axes have labels, as in einsum, and its options."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from gemm.calls.call import Call, Finder
from gemm.dispatch.request import Request
from gemm.fusion.traced import Traced
from gemm.fusion.tracing import scalar_type
from gemm.problem.signature import extra_name
from gemm.runtime.framework import Array

Labels = tuple[int, ...]
_PLAIN = {"bool": bool, "int": int, "float": float}


class Options(NamedTuple):
    """All of a call but its arrays."""

    alpha: float
    beta: float
    request: Request
    has_c: bool = False
    function: Traced | None = None
    numbers: str = "[]"  # the function's, with null for each array; as JSON, which tells 0.0 from -0.0, 0 and false

    @classmethod
    def of(cls, call: Call) -> "Options":
        numbers = [_PLAIN[kind](x) if (kind := scalar_type(x)) else None for x in call.extras.values()]
        return cls(call.alpha, call.beta, call.request, "c" in call.arrays, call.function, json.dumps(numbers))

    @property
    def names(self) -> list[str]:
        """Of the operands, in order."""
        extras = [extra_name(i, True) for i, x in enumerate(json.loads(self.numbers)) if x is None]
        return ["a", "b", *["c"] * self.has_c, *extras]

    def call(self, find: Finder, operands: Sequence[Array], out: Array = None) -> Call:
        arrays = dict(zip(self.names, operands, strict=True))
        extras = [arrays.pop(extra_name(i, True), x) for i, x in enumerate(json.loads(self.numbers))]
        return Call(find, arrays | {"out": out}, self.function, extras, self.alpha, self.beta, self.request)

    def bare(self) -> "Options":
        """For alpha * a @ b alone."""
        return Options(self.alpha, 0.0, self.request)


class Product(NamedTuple):
    """A label is on at least two of a, b and the result, and those not on the result are summed over.

    The other operands have only labels of the result. An axis that an operand would broadcast is not there at all. So
    the transpose of a product is a product, over as many axes as it takes, and no axis is ever reshaped across shards.
    """

    operands: tuple[Labels, ...]
    result: Labels
    options: Options

    @property
    def summed(self) -> Labels:
        return tuple(label for label in self.operands[0] if label not in self.result)

    def sizes(self, operands: Sequence[Array]) -> dict[int, int]:
        pairs = zip(self.operands, operands, strict=True)
        return {label: size for labels, x in pairs for label, size in zip(labels, x.shape, strict=True)}

    def shape(self, operands: Sequence[Array]) -> tuple[int, ...]:
        return tuple(map(self.sizes(operands).__getitem__, self.result))

    def bare(self) -> "Product":
        return Product(self.operands[:2], self.result, self.options.bare())
