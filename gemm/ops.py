"""Operators and activations for functions marked `@gemm.elementwise`. They also work on numbers and NumPy arrays.

Every operator of the table is here under NumPy's name: `gemm.ops.exp`, `gemm.ops.where`, `gemm.ops.maximum`. Each
may be an epilogue as it is.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from gemm.fusion import tracing
from gemm.fusion.operators import OPERATORS
from gemm.fusion.tracing import apply

__all__ = ["cast", "clip", "elu", "gelu", "gelu_tanh", "leaky_relu", "relu", "rsqrt", "sigmoid", "silu", "softplus"]
_ALIASES = {"abs": "absolute", "min": "minimum", "max": "maximum", "pow": "power", "round": "rint"}


def __dir__() -> list[str]:
    return sorted([*__all__, *OPERATORS, *_ALIASES])


def __getattr__(name: str) -> Callable[..., Any]:
    if _ALIASES.get(name, name) not in OPERATORS:
        raise AttributeError(f"gemm.ops has no {name!r}: build it from {', '.join(__dir__())}")
    return _operator(_ALIASES.get(name, name))


@cache
def _operator(name: str) -> Callable[..., Any]:
    operator = partial(apply, name)
    operator.__module__ = __name__  # which is how an epilogue is known to be one of these
    return operator


def cast(x: Any, dtype: Any) -> Any:
    """To float32, float16, bfloat16, int32 or bool. A traced float saturates as int32, and NaN becomes 0."""
    return x.astype(dtype)


def clip(x: Any, least: Any, most: Any) -> Any:
    """x held within [least, most]; either may be None."""
    return tracing.clip(x, least, most)


def rsqrt(x: Any) -> Any:
    return 1 / apply("sqrt", x)


def relu(x: Any) -> Any:
    return apply("maximum", x, 0)


def leaky_relu(x: Any, slope: Any = 0.01) -> Any:
    return apply("where", x < 0, x * slope, x)


def elu(x: Any, alpha: Any = 1.0) -> Any:
    return apply("where", x < 0, alpha * apply("expm1", x), x)


def sigmoid(x: Any) -> Any:
    return 1 / (1 + apply("exp", -x))


def silu(x: Any) -> Any:
    return x / (1 + apply("exp", -x))


def softplus(x: Any) -> Any:
    return relu(x) + apply("log1p", apply("exp", -abs(x)))


def gelu(x: Any) -> Any:
    """The exact form: x times the normal distribution function."""
    return x * apply("ndtr", x)


def gelu_tanh(x: Any) -> Any:
    """The approximation with tanh."""
    return 0.5 * x * (1 + apply("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
