"""Bounded memos of decisions, which new tuning or new tiles make stale all at once."""

from typing import Any, TypeVar

MAX_ENTRIES = 4096
MAX_VARIANTS = 16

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
    """A full memo loses its older half."""
    if len(memo) >= limit:
        for old in list(memo)[: limit // 2]:
            memo.pop(old, None)
    memo[key] = value
    return value


def with_variant(variants: tuple[Value, ...], new: Value) -> tuple[Value, ...]:
    """For keys that several layouts share: the newest comes first."""
    return (new, *variants[: MAX_VARIANTS - 1])
