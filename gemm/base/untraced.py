"""Keeps torch.compile out of the library's own Python, at no cost to a call and without importing PyTorch."""

from collections.abc import Callable
from sys import modules
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
Marker = Callable[[Callable[..., Any]], None]

_functions: list[Callable[..., Any]] = []
_markers: list[Marker] = []

torch: Any = None  # once `has_pytorch` has found it


def untraced(function: Function) -> Function:
    """The function, and all that it calls, runs as plain Python: the graph breaks around it."""
    function._torchdynamo_disable = True  # type: ignore[attr-defined]
    return _skipped(function)


def _constant(function: Function) -> Function:
    """torch.compile runs the function as it traces, and keeps the answer."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return _skipped(function)


def _skipped(function: Function) -> Function:
    _functions.append(function)
    for mark in _markers:
        mark(function)
    return function


def mark_with(mark: Marker) -> None:
    """PyTorch's own way to skip a function's frames, for every such function from now on and so far."""
    _markers.append(mark)
    for function in _functions:
        mark(function)


@_constant
def has_pytorch() -> bool:
    """Whether the program has imported it. torch.compile must not read sys.modules itself: it fails if that grows."""
    global torch
    torch = modules.get("torch")
    return torch is not None
