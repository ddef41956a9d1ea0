"""The short path: quick tests that a call's arguments are like an earlier call's, so that only pointers are read."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gemm.arrays import Kind
from gemm.fusion.lowering import word
from gemm.fusion.tracing import scalar_type
from gemm.runtime.launcher import Extras

Matcher = Callable[[Any], bool]


class ExtrasReader(NamedTuple):
    """For an elementwise function's arguments: the test of each, and how to get its word."""

    steps: tuple[tuple[Matcher, Callable[[Any], int]], ...]

    def read(self, extras: tuple[Any, ...]) -> Extras | None:
        """None unless the arguments are like the earlier ones."""
        if type(extras) not in (tuple, list) or len(extras) != len(self.steps):
            return None
        words = []
        for (matches, read), x in zip(self.steps, extras):  # noqa: B905
            if not matches(x):
                return None
            words.append(read(x))
        return tuple(words)


def tests_for(
    kind: Kind, arrays: tuple[Any, ...], extras: tuple[Any, ...], extra_bytes: tuple[int, ...]
) -> tuple[Any, ...] | None:
    """A matcher for each array (None for an absent one) and then the extras' reader; None if there is no short path.

    `extra_bytes` is the function's: it tells an integer that is a pointer from one that is a number.
    """
    matchers = [x is None or kind.matcher(x) for x in arrays]
    steps = [
        (kind.matcher(x), kind.pointer) if size else (_same_scalar(x), word)
        for x, size in zip(extras, extra_bytes, strict=True)
    ]
    if not all(matchers) or not all(matches for matches, _ in steps):
        return None
    return (*(None if matches is True else matches for matches in matchers), ExtrasReader(tuple(steps)).read)  # type: ignore[arg-type]


def _same_scalar(x: Any) -> Matcher:
    wanted = scalar_type(x)
    return lambda other: (type(other) is float and wanted == "float") or scalar_type(other) == wanted
