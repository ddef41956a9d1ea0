"""Puts the routing functions in the place of CuPy's own, and puts those back."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from cupy import ndarray

from gemm.calls import reports
from gemm.calls.offers import Outcome
from gemm.dispatch import worth
from gemm.dispatch.request import DEFAULT, Request
from gemm.frameworks.cupy import private, routing
from gemm.frameworks.switch import Switch
from gemm.runtime.framework import Array

_PLACES: dict[Callable[..., Outcome], list[tuple[Any, str]]] = {
    routing.matmul: [(ndarray, "__matmul__"), *private.MATMUL],
    routing.dot: [(ndarray, "dot")],
    routing.tensordot: private.TENSORDOT,
}

_replaced: list[tuple[Any, str, Any]] = []  # the owner, the name, and the original, or None if that is inherited


def _turn(request: Request | None) -> None:
    if request and not _replaced:
        for answer, places in _PLACES.items():
            for owner, name in places:
                _replaced.append((owner, name, vars(owner).get(name)))
                setattr(owner, name, _routed(answer, getattr(owner, name)))
    while _replaced and not request:
        owner, name, original = _replaced.pop()
        setattr(owner, name, original) if original else delattr(owner, name)


def _routed(answer: Callable[..., Outcome], original: Callable[..., Array]) -> Callable[..., Array]:
    name, opened = f"cupy.{answer.__name__}", reports.opened

    @wraps(original)
    def routed(a: Array, b: Array, *rest: Any, **options: Any) -> Array:
        if request := SWITCH.request:
            is_tiny = request is DEFAULT and type(a) is type(b) is ndarray and a.size + b.size < worth.LEAST_ELEMENTS
            result, detail = (None, worth.SHORT) if is_tiny else answer(request, a, b, *rest, **options)
            if opened:
                shapes = [getattr(x, "shape", ()) for x in (a, b)]
                reports.note(name, shapes, result is not None, detail)
            if result is not None:
                return result
        return original(a, b, *rest, **options)

    return routed


SWITCH = Switch(_turn)
