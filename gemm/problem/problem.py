"""A batched product as sizes and strides: all that dispatch and the kernel families know of a call."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

from gemm.problem.dtypes import ITEMSIZES
from gemm.problem.function import IDENTITY, Function

BATCH_RANK = 3
MAX_SIZE = 2_000_000_000  # of m, n, k and each batch dimension; kernels index them with 32 bits
TRANSPOSES = ("NN", "NT", "TN", "TT")  # of a and b; users' files and commands call this the layout
VECTOR_BYTES = 16

Flattened = tuple[Any, ...]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def power_of_two_from(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each array


class Operand(NamedTuple):
    """A batch of matrices without its sizes. Strides are in elements, and batch dimensions come innermost first."""

    row: int
    col: int
    batch: tuple[int, ...] = (0,) * BATCH_RANK
    dtype: str = "float32"

    @property
    def itemsize(self) -> int:
        return ITEMSIZES[self.dtype]

    @property
    def along_rows(self) -> bool:
        """Whether neighbours in a row lie closer in memory than neighbours in a column."""
        return self.col == 1 or (self.row != 1 and abs(self.col) <= abs(self.row))

    @property
    def has_unit_stride(self) -> bool:
        return 1 in (self.row, self.col)

    def transposed(self) -> "Operand":
        return Operand(self.col, self.row, self.batch, self.dtype)

    def sized(self, rows: int, cols: int) -> "Operand":
        """With strides in which an axis of length 1, whose stride is free, never hides the contiguous axis."""
        row, col = self.row, self.col
        if cols == 1:
            row, col = (0, 1) if rows == 1 else (1, 0) if row == 1 else (row, 1)
        elif rows == 1:
            row, col = (0, 1) if col == 1 else (1, col)
        return Operand(row, col, self.batch, self.dtype)

    def is_ragged(self, rows: int, cols: int) -> bool:
        """Whether a matrix with an aligned start still cannot move in vectors."""
        line, step, width = (self.row, self.col, cols) if self.along_rows else (self.col, self.row, rows)
        vector = VECTOR_BYTES // self.itemsize
        return step != 1 or bool((line | self.batch[0]) % vector) or (width < 8 * vector and width % vector != 0)


@dataclass(frozen=True)
class Problem:
    """out = function(alpha * a @ b.T + beta * c, *extras). Both operands have k as their column: `b` is n x k."""

    m: int
    n: int
    k: int
    batch: tuple[int, ...]
    a: Operand
    b: Operand
    out: Operand
    c: Operand
    extras: tuple[Operand, ...] = ()
    function: Function = IDENTITY
    packed: tuple[int, int] = (0, 0)  # bytes from a and from b to what gemm.pack made of it, or 0
    outer: tuple[Axis, ...] = ()  # batch axes past BATCH_RANK, which the host loops over: see Program
    batch_invariant: bool = False  # contract point 9
    count: int = field(init=False, compare=False)  # of matrices
    outputs: int = field(init=False, compare=False)

    def __post_init__(self) -> None:
        count = prod(self.batch)
        vars(self).update(count=count, outputs=count * self.m * self.n)

    @property
    def flops(self) -> int:
        return 2 * self.outputs * self.k

    @property
    def transposes(self) -> str:
        """One of TRANSPOSES: T marks an operand that is stored transposed."""
        return "TN"[self.a.along_rows] + "NT"[self.b.along_rows]

    def distinct(self, operand: Operand) -> tuple[int, ...]:
        """The batch shape of an operand without its broadcast dimensions."""
        if self.count == 1:
            return self.batch
        return tuple(size if stride else 1 for size, stride in zip(self.batch, operand.batch, strict=True))

    def transposed(self) -> "Problem":
        """The same launch's work with the operands swapped, as out.T."""
        return self._transposed

    @cached_property
    def _transposed(self) -> "Problem":
        out, c, *extras = [x.transposed() for x in (self.out, self.c, *self.extras)]
        rest = tuple(extras), self.function, self.packed[::-1], (), self.batch_invariant
        return Problem(self.n, self.m, self.k, self.batch, self.b, self.a, out, c, *rest)

    def flattened(self) -> Flattened:
        """Its sizes and operands in plain tuples, which the garbage collector need not visit however many are kept."""
        return self.m, self.n, self.k, self.batch, *map(tuple, (self.a, self.b, self.out, self.c, *self.extras))

    @classmethod
    def unflattened(cls, flattened: Flattened, function: Function) -> "Problem":
        m, n, k, batch, *operands = flattened
        a, b, out, c, *extras = map(Operand._make, operands)
        return cls(m, n, k, batch, a, b, out, c, tuple(extras), function)

    def folded(self, vectors_only: bool = False) -> "Problem":
        """Turns batch dimensions that share one operand into more rows of the other, where strides allow."""
        if self.count < 2:
            return self
        if self.batch_invariant:  # n decides the order of its sums
            return self._fold_rows(vectors_only)
        both_ways = self._fold_rows(vectors_only).transposed()._fold_rows(vectors_only).transposed()
        return replace(both_ways, outer=self.outer) if self.outer else both_ways

    def _fold_rows(self, vectors_only: bool) -> "Problem":
        operands = [(self.a, self.k), *((x, self.n) for x in (self.out, self.c, *self.extras))]
        for axis, size in enumerate(self.batch):
            continues = not vectors_only and all(x.batch[axis] == self.m * x.row for x, _ in operands)
            if size < 2 or self.b.batch[axis] or not (self.m == 1 or continues) or self.m * size > MAX_SIZE:
                continue

            def without(values: tuple[int, ...], filler: int, axis: int = axis) -> tuple[int, ...]:
                return (*values[:axis], *values[axis + 1 :], filler)

            m = self.m * size
            a, out, c, *extras = (
                x._replace(row=x.batch[axis] if self.m == 1 else x.row, batch=without(x.batch, 0)).sized(m, cols)
                for x, cols in operands
            )
            b = self.b._replace(batch=without(self.b.batch, 0))
            folded = replace(self, m=m, batch=without(self.batch, 1), a=a, b=b, out=out, c=c, extras=tuple(extras))
            return folded._fold_rows(vectors_only)
        return self

    def __str__(self) -> str:
        batch = f", batch {self.count}" if self.count != 1 else ""
        return f"{self.m} x {self.n} x {self.k} {self.transposes}{batch}{', batch-invariant' * self.batch_invariant}"
