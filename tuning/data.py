"""The kinds of data that the benchmark draws. They use a tensor's own methods, so listing them needs no PyTorch."""

import math
from collections.abc import Callable
from typing import Any

from gemm.runtime.coefficients import FLOAT32_MAX

Tensor = Any
Draw = Callable[[Tensor], Tensor]  # new values in the shape of its argument


def _normal(x: Tensor) -> Tensor:
    return x.new_empty(x.shape).normal_()


def _uniform(x: Tensor) -> Tensor:
    return x.new_empty(x.shape).uniform_()


def _heavy(x: Tensor) -> Tensor:
    return _normal(x) / _normal(x.expand(3, *x.shape)).square().mean(0).sqrt()  # Student's t, 3 degrees of freedom


def _sparse(x: Tensor) -> Tensor:
    return _normal(x) * (_uniform(x) < 0.05)


def _wide(x: Tensor) -> Tensor:
    return _normal(x) * (40 * _uniform(x) - 20).exp2()


def _lognormal(x: Tensor) -> Tensor:
    return _normal(x).exp()


def _huge(x: Tensor) -> Tensor:
    return 1e12 * _normal(x)


def _missing(x: Tensor) -> Tensor:
    return _normal(x).masked_fill(_uniform(x) < 1e-4, math.nan)


def _with_column(value: float) -> Draw:
    def draw(x: Tensor) -> Tensor:
        x = _normal(x)
        x[..., x.shape[-1] // 2] = value
        return x

    return draw


DATA: dict[str, tuple[Draw, Draw]] = {  # how a and b are drawn
    "normal": (_normal, _normal),
    "positive": (_uniform, _uniform),
    "relu": (lambda x: _normal(x).relu(), _normal),
    "sparse": (_sparse, _sparse),
    "wide": (_wide, _wide),
    "softmax": (lambda x: (4 * _normal(x)).softmax(-1), _normal),
    "heavy": (_heavy, _heavy),
    "lognormal": (_lognormal, _lognormal),
    "huge": (_huge, _huge),
    "missing": (_missing, _missing),
    "nan-column": (_with_column(math.nan), _normal),
    "inf-column": (_with_column(-math.inf), _normal),
    "huge-column": (_with_column(1e30), _normal),
    "min-column": (_with_column(-FLOAT32_MAX), _normal),
}
PLOTTED = tuple(DATA)[:5]  # by `gemm bench --accuracy`
