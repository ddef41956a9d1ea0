"""The one table of operators, and the rules that give their types.

Values are computed as float, int or bool. float16 and bfloat16 round only at a cast and at the result.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

# Python's own numbers, "float" and "int", take the width of the arrays that they meet.
CLASSES = {"float32": "float", "float16": "float", "bfloat16": "float", "int32": "int", "bool": "bool"}
CLASSES |= {"float": "float", "int": "int"}


class Operator(NamedTuple):
    """`cuda` has an expression for each class that the operator computes in. Others convert to the next wider one."""

    numpy: Callable[..., Any]
    arity: int
    cuda: dict[str, str]
    gives_bool: bool = False


def _special(name: str) -> Callable[..., Any]:
    def call(x: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return call


def _ufunc(name: str, gives_bool: bool = False, /, **cuda: str) -> tuple[str, Operator]:
    return name, Operator(getattr(np, name), getattr(np, name).nin, cuda, gives_bool)


def _any_class(expression: str) -> dict[str, str]:
    return dict.fromkeys(("bool", "int", "float"), expression)


_MATH = (
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log10",
    "log1p",
    "sqrt",
    "cbrt",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
)
_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}
_BITS = {"and": "&", "or": "|", "xor": "^"}

# The _rn intrinsics keep the compiler from fusing a product into a sum, which NumPy would round twice.
OPERATORS: dict[str, Operator] = dict(
    [
        _ufunc("add", bool="{0} | {1}", int="unsigned({0}) + {1}", float="__fadd_rn({0}, {1})"),
        _ufunc("subtract", int="unsigned({0}) - {1}", float="__fsub_rn({0}, {1})"),
        _ufunc("multiply", bool="{0} & {1}", int="unsigned({0}) * {1}", float="__fmul_rn({0}, {1})"),
        _ufunc("divide", float="{0} / {1}"),
        _ufunc("floor_divide", int="floor_divide({0}, {1})", float="floor_divide({0}, {1})"),
        _ufunc("remainder", int="floor_remainder({0}, {1})", float="floor_remainder({0}, {1})"),
        _ufunc("power", float="powf({0}, {1})"),
        _ufunc("square", int="unsigned({0}) * {0}", float="__fmul_rn({0}, {0})"),
        _ufunc("reciprocal", float="1 / {0}"),
        _ufunc("negative", int="0u - {0}", float="-{0}"),
        _ufunc("absolute", bool="{0}", int="{0} < 0 ? 0u - {0} : {0}", float="fabsf({0})"),
        _ufunc("sign", int="({0} > 0) - ({0} < 0)", float="{0} > 0 ? 1.0f : {0} < 0 ? -1.0f : fabsf({0})"),
        _ufunc("maximum", **_any_class("{0} > {1} || {0} != {0} ? {0} : {1}")),
        _ufunc("minimum", **_any_class("{0} < {1} || {0} != {0} ? {0} : {1}")),
        _ufunc("fmax", int="max({0}, {1})", float="fmaxf({0}, {1})"),
        _ufunc("fmin", int="min({0}, {1})", float="fminf({0}, {1})"),
        _ufunc("copysign", float="copysignf({0}, {1})"),
        _ufunc("hypot", float="hypotf({0}, {1})"),
        _ufunc("arctan2", float="atan2f({0}, {1})"),
        *(_ufunc(name, int="{0}", float=name + "f({0})") for name in ("floor", "ceil", "trunc")),
        _ufunc("rint", float="rintf({0})"),
        *(_ufunc(name, float=name + "f({0})") for name in _MATH),
        *(_ufunc("arc" + name, float="a" + name + "f({0})") for name in _INVERSES),
        *((name, Operator(_special(name), 1, {"float": name + "f({0})"})) for name in ("erf", "erfc")),
        ("ndtr", Operator(_special("ndtr"), 1, {"float": "ndtr({0})"})),
        *(_ufunc(name, True, float=name + "({0})") for name in ("isnan", "isinf", "isfinite")),
        *(_ufunc(name, True, **_any_class("{0} " + sign + " {1}")) for name, sign in _COMPARISONS.items()),
        *(
            _ufunc("bitwise_" + name, bool="{0} " + sign + " {1}", int="{0} " + sign + " {1}")
            for name, sign in _BITS.items()
        ),
        *(
            _ufunc("logical_" + name, True, **_any_class("bool({0}) " + sign + " bool({1})"))
            for name, sign in _BITS.items()
        ),
        _ufunc("invert", bool="!{0}", int="~{0}"),
        _ufunc("logical_not", True, **_any_class("!{0}")),
        ("where", Operator(np.where, 3, _any_class("{0} ? {1} : {2}"))),
    ]
)


def promoted(dtypes: Sequence[str]) -> str:
    """bool < int32 < float32. A 16-bit float stays one beside bools, Python's numbers and its own kind."""
    present = set(dtypes)
    floats = present & {"float32", "float16", "bfloat16"}
    if floats:
        return floats.pop() if len(floats) == 1 and "int32" not in present else "float32"
    if "float" in present:
        return "float32" if present & {"int32", "bool"} else "float"
    return present.pop() if len(present) == 1 else "int32"


def typed(name: str, dtypes: Sequence[str]) -> tuple[list[str], str]:
    """The class that each operand is converted to, and the result's dtype."""
    operator, selects = OPERATORS[name], name == "where"
    dtype = promoted(dtypes[selects:])
    for wider in (dtype, promoted([dtype, "int"]), promoted([dtype, "float"])):
        if CLASSES[wider] in operator.cuda:
            classes = ["bool"] * selects + [CLASSES[wider]] * (operator.arity - selects)
            return classes, "bool" if operator.gives_bool else wider
    raise TypeError(f"{name} takes bools and integers, not {dtype}: compare first, as in (x > 0) & (y > 0)")
