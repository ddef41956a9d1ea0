"""The kinds of data that the benchmark draws. They use a tensor's own methods, so listing them needs no PyTorch."""

from collections.abc import Callable
from typing import Any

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


DATA: dict[str, tuple[Draw, Draw]] = {  # how a and b are drawn
    "normal": (_normal, _normal),
    "positive": (_uniform, _uniform),
    "relu": (lambda x: _normal(x).relu(), _normal),
    "sparse": (_sparse, _sparse),
    "wide": (_wide, _wide),
    "softmax": (lambda x: (4 * _normal(x)).softmax(-1), _normal),
    "heavy": (_heavy, _heavy),
}
PLOTTED = tuple(DATA)[:5]  # by `gemm bench --accuracy`
