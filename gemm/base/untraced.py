"""Keeps torch.compile out of the library's own Python, at no cost to a call and without importing PyTorch."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
Marker = Callable[[Callable[..., Any]], None]

_functions: list[Callable[..., Any]] = []
_markers: list[Marker] = []


def untraced(function: Function) -> Function:
    """The function, and all that it calls, runs as plain Python: the graph breaks around it."""
    function._torchdynamo_disable = True  # type: ignore[attr-defined]
    _functions.append(function)
    for mark in _markers:
        mark(function)
    return function


def mark_with(mark: Marker) -> None:
    """PyTorch's own way to skip a function's frames, for every such function from now on and so far."""
    _markers.append(mark)
    for function in _functions:
        mark(function)
