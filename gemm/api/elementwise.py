"""gemm.elementwise: a traced function that is an epilogue, or a kernel of its own."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any

from gemm.api.entry import entry
from gemm.base.untraced import untraced
from gemm.calls.call import Call
from gemm.calls.execution import execute
from gemm.frameworks.registry import framework_of
from gemm.fusion.traced import Traced
from gemm.fusion.tracing import Value, scalar_type
from gemm.runtime.coefficients import ONE
from gemm.runtime.framework import Array
from gemm.runtime.replay import Replay, remember


class Elementwise(Traced):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function.python if isinstance(function, Traced) else function)
        update_wrapper(self, self.python, updated=())
        self._replays: dict[Any, tuple[Replay, ...]] = {}

    @untraced
    def __call__(self, *arguments: Any, out: Array = None, stream: Any = None) -> Array:
        """Applies the function to arrays, which broadcast, and numbers, in one kernel."""
        key = (out is None, *[getattr(x, "shape", None) for x in arguments if type(x) is not Value])
        for replay in self._replays.get(key, ()):
            if (result := replay.run(None, None, None, out, arguments, None, ONE, None, stream)) is not None:
                return result
        return self._checked(key, arguments, out, stream)

    @entry
    def _checked(self, key: Any, arguments: tuple[Any, ...], out: Array, stream: Any) -> Array:
        if any(isinstance(x, Value) for x in arguments):  # one traced function calls another
            return self.python(*arguments)
        if all(map(scalar_type, arguments)):
            raise TypeError("an elementwise function needs at least one array among its arguments")
        call = Call(framework_of, {"out": out}, self, arguments, stream=stream)
        call.refuse_transformed("an elementwise function")
        result, new = execute(call)
        remember(self._replays, key, new)
        return result


@entry
def elementwise(function: Callable[..., Any]) -> Elementwise:
    """Marks a function of single elements. It is traced on first use, so it reads global constants once."""
    return Elementwise(function)
