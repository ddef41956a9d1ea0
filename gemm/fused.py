"""gemm.elementwise: a traced function that is an epilogue, or a kernel of its own."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any

from gemm import memo
from gemm.arrays import KINDS
from gemm.execution import execute
from gemm.fusion.traced import Traced
from gemm.fusion.tracing import Value, scalar_type
from gemm.job import Job
from gemm.operands import given, refuse_gradients
from gemm.shortcut import tests_for


class Elementwise(Traced):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function.python if isinstance(function, Traced) else function)
        update_wrapper(self, self.python, updated=())
        self._seen: dict[Any, tuple[Any, ...]] = {}

    def __call__(self, *arguments: Any, out: Any = None, stream: Any = None) -> Any:
        """Applies the function to arrays, which broadcast, and numbers, in one kernel."""
        key = (out is None, *[getattr(x, "shape", None) for x in arguments if type(x) is not Value])
        variants = self._seen.get(key, ())
        for is_out, read_extras, first, kind, call in variants if stream is None else ():
            extras = read_extras(arguments)
            if extras and (out is None or is_out(out)) and (current := kind.short_stream(call.device)) is not None:
                if out is None:
                    return call.run(kind, arguments[first], 0, 0, 0, None, extras, 1.0, 0.0, current)
                call.run(kind, out, 0, 0, 0, kind.pointer(out), extras, 1.0, 0.0, current)
                kind.written((out,))
                return out

        if any(isinstance(x, Value) for x in arguments):  # one traced function calls another
            return self.python(*arguments)
        first = next((i for i, x in enumerate(arguments) if not scalar_type(x)), None)
        if first is None:
            raise TypeError("an elementwise function needs at least one array among its arguments")
        job = Job(given(out=out), self, arguments, stream=stream)
        refuse_gradients(job.arrays, "an elementwise function")
        result, call = execute(job)
        kind = KINDS[type(arguments[first])]
        if call and stream is None and (tests := tests_for(kind, (out,), arguments, call.extra_bytes)):
            memo.remember(self._seen, key, memo.with_variant(variants, (*tests, first, kind, call)), 256)
        return result


def elementwise(function: Callable[..., Any]) -> Elementwise:
    """Marks a function of single elements. It is traced on first use, so it reads global constants once."""
    return Elementwise(function)


def checked_epilogue(epilogue: Any, arguments: Any) -> tuple[Traced | None, tuple[Any, ...]]:
    if not isinstance(arguments, tuple | list):
        raise TypeError(f"epilogue_args must be a tuple, as in epilogue_args=(bias,), not {type(arguments).__name__}")
    if epilogue is None and arguments:
        raise ValueError("epilogue_args needs an epilogue")
    if epilogue is not None and not isinstance(epilogue, Traced):
        raise TypeError("epilogue must be a function marked with @gemm.elementwise")
    return epilogue, tuple(arguments)
