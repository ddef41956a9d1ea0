"""A Python function with its traces and their lowered forms."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gemm.fusion import lowering
from gemm.fusion.tracing import Graph, trace
from gemm.problem.function import Function

MAX_ARGUMENTS = 16


class Traced:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"an elementwise function must be callable, not {type(function).__name__}")
        self.python = function
        self._graphs: dict[int, Graph] = {}
        self._lowered: dict[tuple[Any, ...], Function] = {}
        self._tracing = threading.RLock()

    def lowered(self, dtypes: tuple[str, ...], scalars: tuple[bool, ...], fused: bool) -> Function:
        """For arguments of these types. If `fused`, the float32 product comes before them."""
        key = (dtypes, scalars, fused)
        if key not in self._lowered:
            graph = self._graph(len(dtypes) + fused)
            self._lowered[key] = lowering.lower(graph, ("float32",) * fused + dtypes, (False,) * fused + scalars, fused)
        return self._lowered[key]

    def evaluate(self, dtypes: Sequence[str], arguments: Sequence[Any]) -> np.ndarray:
        return lowering.evaluate(self._graph(len(arguments)), dtypes, arguments)

    def _graph(self, arity: int) -> Graph:
        with self._tracing:
            if arity not in self._graphs:
                if arity > MAX_ARGUMENTS:
                    raise ValueError(f"an elementwise function may take at most {MAX_ARGUMENTS} arguments, not {arity}")
                self._graphs[arity] = trace(self.python, arity)
            return self._graphs[arity]
