"""Bounded memos of decisions, which new tuning or new tiles make stale all at once."""

from itertools import islice
from typing import Any, TypeVar

MAX_ENTRIES = 4096
MAX_VARIANTS = 16
DROPPED = 4  # entries at a time

Value = TypeVar("Value")
_shared: list[dict[Any, Any]] = []


def shared() -> dict[Any, Any]:
    """A dictionary that `forget` empties."""
    _shared.append({})
    return _shared[-1]


def forget() -> None:
    for memo in _shared:
        memo.clear()


def remember(memo: dict[Any, Value], key: Any, value: Value, limit: int = MAX_ENTRIES) -> Value:
    """A full memo loses its oldest few. As it then frees what it takes, it never sets off the garbage collector."""
    if len(memo) >= limit:
        for old in list(islice(memo, DROPPED)):
            memo.pop(old, None)
    memo[key] = value
    return value


def with_variant(variants: tuple[Value, ...], new: Value) -> tuple[Value, ...]:
    """For keys that several layouts share: the newest comes first."""
    return (new, *variants[: MAX_VARIANTS - 1])
