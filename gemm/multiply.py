"""gemm.matmul."""

from sys import modules
from typing import Any

from gemm import memo
from gemm.arrays import KINDS, kind_of
from gemm.dispatch import Request
from gemm.execution import execute
from gemm.fused import checked_epilogue
from gemm.job import Job
from gemm.operands import coefficients, given
from gemm.packing import Packed
from gemm.runtime.streams import handle_of
from gemm.shortcut import tests_for
from gemm.tile import Tile

_ONE = 1.0
_NONE: tuple[Any, ...] = ()
_seen = memo.shared()


def matmul(
    a: Any,
    b: Any,
    /,
    *,
    c: Any = None,
    alpha: float = _ONE,
    beta: float | None = None,
    out: Any = None,
    precision: str = "float32",
    tile: Tile | str | None = None,
    split_k: int | None = None,
    epilogue: Any = None,
    epilogue_args: tuple[Any, ...] = (),
    stream: Any = None,
) -> Any:
    """epilogue(alpha * a @ b + beta * c, *epilogue_args) on float32 arrays, with numpy.matmul's shapes.

    `c` broadcasts to the result and may be `out`; with it, `beta` defaults to 1. Returns `out` if given, else an array
    of a's kind. Device arrays are multiplied on `stream`, or on their framework's current stream, without waiting.
    """
    if (torch := modules.get("torch")) and torch.compiler.is_dynamo_compiling():
        from gemm.torch.operator import compiled_matmul

        return compiled_matmul(
            a,
            b,
            c,
            alpha,
            beta,
            out,
            precision=precision,
            tile=tile,
            split_k=split_k,
            epilogue=epilogue,
            epilogue_args=epilogue_args,
            stream=stream,
        )
    if alpha is _ONE and beta is None:
        beta = 0.0 if c is None else 1.0
    else:
        alpha, beta = coefficients(alpha, beta, c is not None)
    ready = 0
    if type(b) is Packed:
        b, ready = b._values, b._ready
    try:
        key = (a.shape, b.shape, c is None, out is None, precision, tile, split_k, epilogue, ready)
        variants = _seen.get(key, ())
    except (AttributeError, TypeError, RuntimeError):  # the checks below say what is wrong, if anything is
        key, variants = None, ()
    for is_a, is_b, is_c, is_out, read_extras, kind, call in variants:
        if is_a(a) and is_b(b) and (c is None or is_c(c)) and (out is None or is_out(out)):
            extras = read_extras(epilogue_args) if epilogue or epilogue_args is not _NONE else _NONE
            current = kind.short_stream(call.device)
            if extras is None or current is None or (stream is not None and handle_of(stream) != current):
                continue
            at = kind.pointer
            if out is None:
                return call.run(kind, a, at(a), at(b), 0 if c is None else at(c), None, extras, alpha, beta, current)
            call.run(kind, a, at(a), at(b), 0 if c is None else at(c), at(out), extras, alpha, beta, current)
            kind.written((out,))
            return out

    function, arguments = checked_epilogue(epilogue, epilogue_args)
    request = Request.of(precision, tile, split_k)
    job = Job({"a": a, "b": b} | given(c=c, out=out), function, arguments, alpha, beta, request, ready, stream)
    for name, x in job.arrays.items():
        if route := kind_of(x, name).route(x, job):
            return route(job)
    result, call = execute(job)
    kind = KINDS[type(a)]
    if (
        call
        and key
        and not (stream is not None and variants)
        and (tests := tests_for(kind, (a, b, c, out), arguments, call.extra_bytes))
    ):
        memo.remember(_seen, key, memo.with_variant(variants, (*tests, kind, call)))
    return result
