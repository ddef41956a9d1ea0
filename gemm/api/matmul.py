"""gemm.matmul."""

from typing import Any

from gemm.api.entry import entry
from gemm.base import memo
from gemm.base import untraced as tracing
from gemm.base.untraced import has_pytorch, untraced
from gemm.calls.call import Call
from gemm.calls.execution import execute
from gemm.calls.packed import Packed
from gemm.dispatch.request import Request
from gemm.frameworks.registry import framework_of, operator_for
from gemm.kernels.simt.table import Tile
from gemm.runtime.coefficients import ONE
from gemm.runtime.framework import Array
from gemm.runtime.replay import NO_EXTRAS, remember

_replays = memo.shared()


def matmul(
    a: Array,
    b: Array,
    /,
    *,
    c: Array = None,
    alpha: float = ONE,
    beta: float | None = None,
    out: Array = None,
    precision: str = "float32",
    tile: Tile | str | None = None,
    split_k: int | None = None,
    batch_invariant: bool = False,
    epilogue: Any = None,
    epilogue_args: tuple[Any, ...] = NO_EXTRAS,
    stream: Any = None,
) -> Array:
    """epilogue(alpha * a @ b + beta * c, *epilogue_args) on float32 arrays, with numpy.matmul's shapes.

    `c` broadcasts to the result and may be `out`; with it, `beta` defaults to 1. Returns `out` if given, else an array
    of a's kind. Device arrays are multiplied on `stream`, or on their framework's current stream, without waiting.
    With `batch_invariant`, a row of the result has the same bits whatever the other rows of `a`, and however many.
    """
    if has_pytorch() and tracing.torch.compiler.is_dynamo_compiling():
        from gemm.frameworks.torch.operator import compiled

        asked = {"precision": precision, "tile": tile, "split_k": split_k, "batch_invariant": batch_invariant}
        if stream is None:
            result = compiled(a, b, c, out, alpha, beta, epilogue, epilogue_args, *asked.values())
            if result is not None:
                return result
        options = {"epilogue": epilogue, "epilogue_args": epilogue_args, "stream": stream}
        return _eagerly(a, b, c=c, alpha=alpha, beta=beta, out=out, **asked, **options)

    values, packed = (b.values, b.offset) if type(b) is Packed else (b, 0)
    try:
        key: Any = (a.shape, b.shape, c is None, out is None, precision)
        if tile is not None or split_k is not None or epilogue is not None or packed or batch_invariant is not False:
            key += (tile, split_k, type(split_k), epilogue, packed, batch_invariant)
        replays = _replays.get(key, ())
    except (AttributeError, TypeError, RuntimeError):  # the checked path says what is wrong, if anything is
        key, replays = None, ()
    for replay in replays:
        if (result := replay.run(a, values, c, out, epilogue_args, None, alpha, beta, stream)) is not None:
            return result
    named = {"a": a, "b": b, "c": c, "out": out}
    request = precision, tile, split_k, batch_invariant
    return _checked(key, named, epilogue, epilogue_args, alpha, beta, request, stream)


@entry
def _checked(
    key: Any, named: dict[str, Array], epilogue: Any, extras: Any, alpha: Any, beta: Any, request: Any, stream: Any
) -> Array:
    call = Call(framework_of, named, epilogue, extras, alpha, beta, Request.of(*request), stream)
    if operator := operator_for(call):
        return operator(call)
    result, replay = execute(call)
    if key:
        remember(_replays, key, replay)
    return result


@untraced
def _eagerly(a: Array, b: Array, **options: Any) -> Array:
    return matmul(a, b, **options)
