"""What the switches did with a program's products, for whichever reports are open."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

MAX_ROWS = 100_000  # past this, calls on new shapes are counted without their shapes
PRINTED_ROWS = 40  # of those that were taken, and of those that were left

Shapes = tuple[tuple[int, ...], ...]


class Row(NamedTuple):
    operator: str
    shapes: Shapes  # of the two operands
    taken: bool
    detail: str  # the kernel, or why the framework kept the product
    calls: int


class Report:
    """`print` gives a table, and `rows` all that is in it."""

    def __init__(self) -> None:
        self._calls: Counter[tuple[str, Shapes, bool, str]] = Counter()
        self._lock = threading.Lock()

    @property
    def rows(self) -> list[Row]:
        """What was taken comes first, and then what was called most."""
        with self._lock:
            rows = [Row(*key, calls) for key, calls in self._calls.items()]
        return sorted(rows, key=lambda row: (not row.taken, -row.calls))

    def add(self, operator: str, shapes: Shapes, taken: bool, detail: str) -> None:
        with self._lock:
            has_room = len(self._calls) < MAX_ROWS or (operator, shapes, taken, detail) in self._calls
            self._calls[operator, shapes if has_room else (), taken, detail] += 1

    def __repr__(self) -> str:
        if not (rows := self.rows):
            return "No product came to a switch: is gemm.torch, gemm.jax or gemm.cupy enabled?"
        parts = {"Taken": [row for row in rows if row.taken], "Left": [row for row in rows if not row.taken]}
        return "\n".join(line for title, part in parts.items() for line in _lines(title, part))


def _lines(title: str, rows: list[Row]) -> Iterator[str]:
    yield f"{title}: {sum(row.calls for row in rows):,}"
    cells = [
        (f"{row.calls:,}", row.operator, " by ".join(map(str, row.shapes)) or "other shapes", row.detail)
        for row in rows[:PRINTED_ROWS]
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for calls, operator, shapes, detail in cells:
        yield f"  {calls:>{widths[0]}}  {operator:{widths[1]}}  {shapes:{widths[2]}}  {detail}"
    rest: Counter[str] = Counter()
    for row in rows[PRINTED_ROWS:]:
        rest[row.detail] += row.calls
    for detail, count in rest.most_common():
        yield f"  and {count:,} on other shapes: {detail}"


opened: list[Report] = []

# For a framework that compiles its products and runs them later: each waits for its work, and then looks at `opened`.
watchers: list[Callable[[], None]] = []


def note(operator: str, shapes: Sequence[Sequence[int]], taken: bool, detail: str) -> None:
    for report in tuple(opened):
        report.add(operator, tuple(map(tuple, shapes)), taken, detail)


@contextmanager
def report() -> Iterator[Report]:
    """Counts the products that come to gemm.torch, gemm.jax and gemm.cupy in the block, from any thread."""
    opened.append(new := Report())
    try:
        _tell_watchers()
        yield new
        _tell_watchers()
    finally:
        opened.remove(new)
        _tell_watchers()


def _tell_watchers() -> None:
    for watcher in tuple(watchers):
        watcher()
