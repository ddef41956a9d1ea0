"""A batched product as sizes and strides: all that dispatch and the kernel families know of a call."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

from gemm.function import IDENTITY, Function

BATCH_RANK = 3
MAX_SIZE = 2_000_000_000  # of m, n, k and each batch dimension; kernels index them with 32 bits
LAYOUTS = ("NN", "NT", "TN", "TT")


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def power_of_two_from(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


class Strides(NamedTuple):
    """In elements. Batch dimensions come innermost first."""

    row: int
    col: int
    batch: tuple[int, ...] = (0,) * BATCH_RANK

    def transposed(self) -> "Strides":
        return Strides(self.col, self.row, self.batch)

    @property
    def along_rows(self) -> bool:
        """Whether neighbours in a row lie closer in memory than neighbours in a column."""
        return self.col == 1 or (self.row != 1 and abs(self.col) <= abs(self.row))

    @property
    def has_unit_stride(self) -> bool:
        return 1 in (self.row, self.col)


def matrix_strides(rows: int, cols: int, row: int, col: int, batch: tuple[int, ...]) -> Strides:
    """Strides in which an axis of length 1, whose stride is free, never hides the contiguous axis."""
    if cols == 1:
        return Strides(0, 1, batch) if rows == 1 else Strides(1, 0, batch) if row == 1 else Strides(row, 1, batch)
    if rows == 1:
        return Strides(0, 1, batch) if col == 1 else Strides(1, col, batch)
    return Strides(row, col, batch)


@dataclass(frozen=True)
class Problem:
    """out = function(alpha * a @ b.T + beta * c, *extras). Both operands have k as their column: `b` is n x k."""

    m: int
    n: int
    k: int
    batch: tuple[int, ...]
    a: Strides
    b: Strides
    out: Strides
    c: Strides
    extras: tuple[Strides, ...] = ()
    function: Function = IDENTITY
    ready: tuple[int, int] = (0, 0)  # bytes from a and from b to what gemm.pack made of it, or 0

    @cached_property
    def count(self) -> int:
        return prod(self.batch)

    @cached_property
    def outputs(self) -> int:
        return self.count * self.m * self.n

    @property
    def flops(self) -> int:
        return 2 * self.outputs * self.k

    @property
    def layout(self) -> str:
        """One of LAYOUTS: T marks an operand that is stored transposed."""
        return "TN"[self.a.along_rows] + "NT"[self.b.along_rows]

    def distinct(self, operand: Strides) -> tuple[int, ...]:
        """The batch shape of an operand without its broadcast dimensions."""
        if self.count == 1:
            return self.batch
        return tuple(size if stride else 1 for size, stride in zip(self.batch, operand.batch, strict=True))

    def transposed(self) -> "Problem":
        """The same work with the operands swapped, as out.T."""
        return self._transposed

    @cached_property
    def _transposed(self) -> "Problem":
        out, c, *extras = (view.transposed() for view in (self.out, self.c, *self.extras))
        return Problem(
            self.n, self.m, self.k, self.batch, self.b, self.a, out, c, tuple(extras), self.function, self.ready[::-1]
        )

    def folded(self, vectors_only: bool = False) -> "Problem":
        """Turns batch dimensions that share one operand into more rows of the other, where strides allow."""
        if self.count < 2:
            return self
        return self._fold_rows(vectors_only).transposed()._fold_rows(vectors_only).transposed()

    def _fold_rows(self, vectors_only: bool) -> "Problem":
        views = [(self.a, self.k), *((view, self.n) for view in (self.out, self.c, *self.extras))]
        for axis, size in enumerate(self.batch):
            continues = not vectors_only and all(view.batch[axis] == self.m * view.row for view, _ in views)
            if size < 2 or self.b.batch[axis] or not (self.m == 1 or continues) or self.m * size > MAX_SIZE:
                continue

            def without(values: tuple[int, ...], filler: int, axis: int = axis) -> tuple[int, ...]:
                return (*values[:axis], *values[axis + 1 :], filler)

            m = self.m * size
            a, out, c, *extras = (
                matrix_strides(m, cols, view.batch[axis] if self.m == 1 else view.row, view.col, without(view.batch, 0))
                for view, cols in views
            )
            b = self.b._replace(batch=without(self.b.batch, 0))
            folded = replace(self, m=m, batch=without(self.batch, 1), a=a, b=b, out=out, c=c, extras=tuple(extras))
            return folded._fold_rows(vectors_only)
        return self

    def __str__(self) -> str:
        batch = f", batch {self.count}" if self.count != 1 else ""
        return f"{self.m} x {self.n} x {self.k} {self.layout}{batch}"
