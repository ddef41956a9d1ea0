"""The products that an eager framework offers to its switch: each is run, or given back with the reason."""

from collections.abc import Callable

from gemm.base import memo
from gemm.calls.call import Call
from gemm.calls.execution import run_at
from gemm.calls.site import borrowed
from gemm.dispatch import worth
from gemm.dispatch.request import Request
from gemm.runtime.binding import Allocating, bind
from gemm.runtime.coefficients import ONE
from gemm.runtime.framework import Array, Framework
from gemm.runtime.replay import NO_EXTRAS, remember

Outcome = tuple[Array | None, str]  # the result and its kernel, or None and why the framework keeps the product


class Offers:
    """Of one operator. It remembers what it decided for arrays like these."""

    def __init__(self, framework: Framework, is_plain: Callable[[Call], bool], epilogue: object = None) -> None:
        """What is not plain, or is wrong, is the framework's to handle or report."""
        self._framework, self._is_plain, self._epilogue = framework, is_plain, epilogue
        self._taken, self._left = memo.shared(), memo.shared()

    def answer(
        self,
        request: Request,
        a: Array,
        b: Array,
        c: Array = None,
        out: Array = None,
        alpha: float = ONE,
        beta: float | None = None,
    ) -> Outcome:
        """For a product whose sizes are worth it."""
        key = a.shape, b.shape, c is None, out is None, request.batch_invariant
        for replay, kernel in self._taken.get(key, ()):
            if (result := replay.run(a, b, c, out, NO_EXTRAS, None, alpha, beta, None)) is not None:
                return result, kernel
        for is_a, is_b, is_c, is_out, reason in self._left.get(key, ()):
            if is_a(a) and is_b(b) and (c is None or is_c(c)) and (out is None or is_out(out)):
                return None, reason

        named = {"a": a, "b": b, "c": c, "out": out}
        call = Call(lambda *_: self._framework, named, self._epilogue, (), alpha, beta, request)
        if not self._is_plain(call):
            return None, worth.UNUSUAL
        with borrowed(call) as site:  # which refuses an array whose memory is gone
            binding, detail = judged(lambda: bind(call.signature(site.views), site.device, request))
            if binding:
                result, replay = run_at(call, site, binding)
                remember(self._taken, key, replay and (replay, detail))
                return result, detail
        if all(readers := [self._framework.reader(a if x is None else x) for x in (a, b, c, out)]):
            remember(self._left, key, (*readers, detail))
        return None, detail


def judged(binding_of: Callable[[], Allocating]) -> tuple[Allocating | None, str]:
    """The product's binding and its kernel, or None and why the framework keeps it."""
    try:
        binding = binding_of()
    except (TypeError, ValueError):
        return None, worth.UNUSUAL
    assert binding.choice
    config = binding.choice.config
    reason = None if binding.signature.batch_invariant else worth.against_kernel(config)
    return (None, reason) if reason else (binding, str(config))
