"""Similar problems, which share one choice of kernel."""

from typing import NamedTuple

from gemm.problem.dtypes import ITEMSIZES
from gemm.problem.problem import VECTOR_BYTES, Operand, Problem, power_of_two_from, round_up

EXACT = 4  # sizes up to this are not rounded
SIDE_STEPS, BATCH_STEPS, DEPTH_STEPS = 64, 8, 4  # of rounded sizes, from one power of two to the next
SHORT_GRAIN, GRAIN = 16, 64  # but m, n and k have no finer steps than a tile of their size tells apart


class Order(NamedTuple):
    """As much of an array's strides as the cost model heeds."""

    along_rows: bool
    ragged: bool
    batched: tuple[bool, ...]
    dtype: str


class Bucket(NamedTuple):
    """Sizes are rounded up, so that a member has no more tiles than the bucket's own problem."""

    m: int
    n: int
    k: int
    batch: tuple[int, ...]
    a: Order
    b: Order
    out: Order
    packed: tuple[bool, bool]
    batch_invariant: bool

    def problem(self) -> Problem:
        sizes, arrays = [self.m, self.n, self.k], ((self.a, 0, 2), (self.b, 1, 2), (self.out, 0, 1))
        for axis in {cols if x.along_rows else rows for x, rows, cols in arrays if x.ragged}:
            sizes[axis] -= sizes[axis] > EXACT  # a line is mostly ragged by its own length
        a, b, out = (_operand(x, sizes[rows], sizes[cols]) for x, rows, cols in arrays)
        m, n, k = sizes
        return Problem(m, n, k, self.batch, a, b, out, out, packed=self.packed, batch_invariant=self.batch_invariant)


def of(problem: Problem) -> Bucket:
    p = problem
    batch = p.batch if p.count == 1 else tuple([_rounded(size, BATCH_STEPS) for size in p.batch])
    return Bucket(
        _side(p.m, SIDE_STEPS),
        _side(p.n, SIDE_STEPS),
        _side(p.k, DEPTH_STEPS),
        batch,
        _order(p.a, p.m, p.k),
        _order(p.b, p.n, p.k),
        _order(p.out, p.m, p.n),
        (p.packed[0] != 0, p.packed[1] != 0),
        p.batch_invariant,
    )


def _rounded(size: int, steps: int, grain: int = 1) -> int:
    return round_up(size, max(power_of_two_from(size) // (2 * steps), grain))


def _side(size: int, steps: int) -> int:
    if size <= 2 * SHORT_GRAIN:
        return size if size <= EXACT else power_of_two_from(size)
    return _rounded(size, steps, min(max(power_of_two_from(size) // 8, SHORT_GRAIN), GRAIN))


def _order(x: Operand, rows: int, cols: int) -> Order:
    return Order(x.along_rows, x.is_ragged(rows, cols), tuple(map(bool, x.batch)), x.dtype)


def _operand(order: Order, rows: int, cols: int) -> Operand:
    lines, width = (rows, cols) if order.along_rows else (cols, rows)
    vector = VECTOR_BYTES // ITEMSIZES[order.dtype]
    pitch = max(width + (width % vector == 0), 2) if order.ragged else round_up(max(width, 1), vector)
    batch = tuple([lines * pitch * flag for flag in order.batched])
    return Operand(pitch, 1, batch, order.dtype) if order.along_rows else Operand(1, pitch, batch, order.dtype)
