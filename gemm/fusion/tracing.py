"""Runs a Python function on stand-ins and keeps what it did to them as a graph."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gemm.fusion.operators import OPERATORS
from gemm.problem.dtypes import ITEMSIZES

MAX_NODES = 2000


class Node(NamedTuple):
    """An operator, or "input", "constant" or "cast" with its position, number or dtype as `detail`."""

    name: str
    operands: tuple[int, ...] = ()
    detail: Any = None


class Graph(NamedTuple):
    nodes: tuple[Node, ...]
    result: int


def scalar_type(x: Any) -> str | None:
    """ "bool", "int" or "float" for a number, and None for anything else."""
    if isinstance(x, bool | np.bool_):
        return "bool"
    if isinstance(x, Integral):
        return "int" if -(2**31) <= int(x) < 2**31 else "float"
    return "float" if isinstance(x, Real) else None


def dtype_name(dtype: Any) -> str:
    builtin = {float: "float32", int: "int32"}
    name = builtin.get(dtype) or getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    if name not in ITEMSIZES:
        raise TypeError(f"cannot cast to {dtype!r}: the dtypes are {', '.join(ITEMSIZES)}")
    return name


class Trace:
    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def add(self, name: str, *operands: Any, detail: Any = None) -> "Value":
        node = Node(name, tuple(self.index(operand) for operand in operands), detail)
        if len(self.nodes) >= MAX_NODES:
            raise ValueError(f"an elementwise function may have at most {MAX_NODES} operations")
        self.nodes.append(node)
        return Value(self, len(self.nodes) - 1)

    def index(self, x: Any) -> int:
        if isinstance(x, np.ndarray) and not x.ndim:  # how NumPy hands its scalars to a comparison
            x = x[()]
        if isinstance(x, Value) and x.trace is self:
            return x.index
        if scalar_type(x):
            return self.add("constant", detail=x).index
        raise TypeError(
            f"an elementwise function met a {type(x).__name__}: it may use its arguments and numbers, "
            "so pass arrays as arguments"
        )


def trace(function: Callable[..., Any], arity: int) -> Graph:
    record = Trace()
    result = function(*(record.add("input", detail=position) for position in range(arity)))
    if not isinstance(result, Value) and not scalar_type(result):
        raise TypeError(f"an elementwise function must return one value, not {type(result).__name__}")
    index = record.index(result)
    return Graph(tuple(record.nodes), index)


def _forward(name: str) -> Callable[..., "Value"]:
    return lambda *operands: operands[0].trace.add(name, *operands)


def _both_ways(name: str) -> tuple[Callable[..., "Value"], Callable[..., "Value"]]:
    return _forward(name), lambda self, other: self.trace.add(name, other, self)


def _unknown(what: str) -> str:
    return f"{what} is not an elementwise operator here: write it with gemm.ops, which has {', '.join(OPERATORS)}"


class Value:
    """One element of an argument, or something computed from such."""

    __slots__ = ("index", "trace")

    def __init__(self, trace: Trace, index: int) -> None:
        self.trace, self.index = trace, index

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __rpow__ = _both_ways("power")[1]
    __lt__, __le__, __gt__, __ge__ = map(_forward, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__ = map(_forward, ("equal", "not_equal"))  # type: ignore[assignment]
    __neg__, __abs__, __invert__ = map(_forward, ("negative", "absolute", "invert"))

    def __pos__(self) -> "Value":
        return self

    def __pow__(self, exponent: Any) -> "Value":
        if type(exponent) is int and 1 <= exponent <= 4:
            return self if exponent == 1 else self ** (exponent - 1) * self  # type: ignore[no-any-return]
        return self.trace.add("power", self, exponent)

    def astype(self, dtype: Any) -> "Value":
        return self.trace.add("cast", self, detail=dtype_name(dtype))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> "Value":
        if method != "__call__" or options or ufunc.__name__ not in OPERATORS:
            raise TypeError(_unknown(f"numpy.{ufunc.__name__}{'' if method == '__call__' else '.' + method}"))
        return self.trace.add(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, _: Any, operands: tuple[Any, ...], options: Any) -> "Value":
        if function is np.where and len(operands) == 3:
            return self.trace.add("where", *operands)
        if function is np.clip and len(operands) == 3:
            return clip(*operands)  # type: ignore[no-any-return]
        raise TypeError(_unknown(f"numpy.{function.__name__}"))

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(_unknown(f"PyTorch's {function.__name__}") + "; pass tensors as arguments")

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(_unknown(f".{name}"))

    def __getitem__(self, _: Any) -> NoReturn:
        raise TypeError("a traced value is one element: index or reshape the array before the call")

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a traced value has no truth for if, and, or, not, min or max: "
            "write gemm.ops.where(condition, x, y), &, |, ~, gemm.ops.minimum or gemm.ops.maximum"
        )

    def __float__(self) -> NoReturn:
        raise TypeError("a traced value is not a Python number: write gemm.ops.exp for math.exp, and .astype for float")

    __int__ = __index__ = __float__


def apply(name: str, *operands: Any) -> Any:
    """Traces the operator on traced values, and computes it at once on numbers and NumPy arrays."""
    operator = OPERATORS[name]
    if len(operands) != operator.arity:
        raise TypeError(f"{name} takes {operator.arity} operands, not {len(operands)}")
    for x in operands:
        if isinstance(x, Value):
            return x.trace.add(name, *operands)
    if not all(scalar_type(x) or isinstance(x, np.ndarray) for x in operands):
        raise TypeError(f"gemm.ops.{name} works on device arrays only inside a function marked @gemm.elementwise")
    return operator.numpy(*operands)


def clip(x: Any, least: Any, most: Any) -> Any:
    """x held within [least, most]; either may be None."""
    x = x if least is None else apply("maximum", x, least)
    return x if most is None else apply("minimum", x, most)
