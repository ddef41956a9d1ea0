"""The short path of every entry point: a call that is like an earlier one only has its pointers read."""

from collections.abc import Hashable, Mapping, Sequence
from operator import call
from typing import TypeVar

from gemm.base import memo
from gemm.base.untraced import untraced
from gemm.kernels.program import WORKSPACE_ALIGNMENT
from gemm.runtime.binding import Allocating, Binding
from gemm.runtime.coefficients import ONE, coefficients
from gemm.runtime.executable import Extras, Values
from gemm.runtime.framework import Array, Framework, PairReader, Reader
from gemm.runtime.streams import handle_of

NO_EXTRAS: tuple[object, ...] = ()  # the default epilogue_args, which is known by its identity
_MISALIGNED = WORKSPACE_ALIGNMENT - 1

Variant = TypeVar("Variant")


def _never(*_: object) -> None:
    """The reader of an argument that the earlier call left out."""


class Replay:
    """It leaves to the checked path whatever is wrong or unlike the earlier call."""

    def __init__(
        self,
        binding: Binding,
        framework: Framework,
        operands: PairReader | None,
        readers: Mapping[str, Reader],
        extras: Sequence[Reader],
    ) -> None:
        """`readers` has one for each array that the earlier call gave, but for those that `operands` reads."""
        self._operands = operands or (_both(readers["a"], readers["b"]) if "a" in readers else _neither)
        names = ("c", "out", "workspace")
        self._c, self._out, self._workspace = (readers.get(name, _never) for name in names)
        self._no_c, self._no_out, self._no_workspace = (None if name in readers else 0 for name in names)
        self._extras, self._default_beta = extras, coefficients(ONE, None, "c" in readers)[1]
        self._framework, self._device = framework, binding.device.index
        self._current_stream, self._written = framework.current_stream, framework.written
        self._allocate = framework.allocator(binding.result, self._device)
        self._overlap = binding.overlap if "out" in readers else _never
        self._allocating = binding if isinstance(binding, Allocating) else None
        self._launch = binding.straight_run  # None where only the binding knows the way
        self._scratch_size = binding.program.workspace_size if self._allocating and self._launch else 0

    @untraced
    def run(
        self,
        a: Array,
        b: Array,
        c: Array,
        out: Array,
        extras: Sequence[object],
        workspace: Array,
        alpha: float,
        beta: float | None,
        stream: object,
    ) -> Array | None:
        """The result, or None if nothing was launched."""
        if (operands := self._operands(a, b)) is None:
            return None
        at_a, at_b = operands
        at_c = self._no_c if c is None else self._c(c)
        at_out = self._no_out if out is None else self._out(out)
        at_workspace = self._no_workspace if workspace is None else self._workspace(workspace)
        words = () if extras is NO_EXTRAS and not self._extras else self._words(extras)
        handle = self._current_stream(self._device)
        if at_c is None or at_out is None or at_workspace is None or words is None or handle is None:
            return None
        if alpha is ONE and beta is None:
            beta = self._default_beta
        else:
            alpha, beta = coefficients(alpha, beta, c is not None)
        if stream is not None and (named := handle_of(stream)) != handle:
            if self._allocating:  # then the framework must be told of the stream, and the arrays kept for it
                return None
            handle = named

        launch = self._launch
        if out is None:
            result, at_out = self._allocate(handle)
        elif self._overlap(at_a, at_b, at_c, at_out, words) or at_workspace & _MISALIGNED:
            launch = None
        if self._scratch_size and launch:
            try:
                _kept, at_workspace = self._framework.scratch(self._scratch_size, self._device, handle)
            except self._framework.out_of_memory:
                launch = None
        if launch:
            launch(at_a, at_b, at_c, at_out, words, at_workspace, alpha, beta, handle)
        elif self._allocating:
            self._allocating.run(self._framework, Values(at_a, at_b, at_c, at_out, words, 0, alpha, beta, handle))
        else:
            return None
        if out is None:
            return result
        self._written((out,))
        return out

    def _words(self, extras: Sequence[object]) -> Extras | None:
        if type(extras) not in (tuple, list) or len(extras) != len(self._extras):
            return None
        words = tuple(map(call, self._extras, extras))
        return None if None in words else words  # type: ignore[return-value]


def _both(first: Reader, second: Reader) -> PairReader:
    return lambda a, b: None if (x := first(a)) is None or (y := second(b)) is None else (x, y)


def _neither(*_: object) -> tuple[int, int]:
    return 0, 0


def remember(table: dict[Hashable, tuple[Variant, ...]], key: Hashable, variant: Variant | None) -> None:
    """Several layouts may share a key, and the newest is tried first."""
    if variant:
        memo.remember(table, key, memo.with_variant(table.get(key, ()), variant))
