"""Keeps torch.compile out of the library's own Python, at no cost to a call and without importing PyTorch."""

from collections.abc import Callable
from sys import modules
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_waiting: list[Callable[..., Any]] = []  # for PyTorch to be imported


def untraced(function: Function) -> Function:
    """The function, and all that it calls, runs as plain Python: the graph breaks around it."""
    function._torchdynamo_disable = True  # type: ignore[attr-defined]
    _waiting.append(function)
    catch_up()
    return function


def catch_up() -> None:
    """For where PyTorch may have been imported since."""
    if _waiting and "torch" in modules:
        from gemm.frameworks.torch.private import skip_frames

        while _waiting:
            skip_frames(_waiting.pop())
