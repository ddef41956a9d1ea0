"""Puts a Program together: lays out its workspace, packs its launches' arguments, and ends split-K."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from math import prod

from gemm.kernels.common import finish
from gemm.kernels.common.arguments import REGION_SLOTS, Value, arguments_for, divisor
from gemm.kernels.common.schedule import Schedule, row_major
from gemm.kernels.common.source import Kernel
from gemm.kernels.program import WORKSPACE_ALIGNMENT, Launch, Program
from gemm.problem.dtypes import FLOAT_BYTES
from gemm.problem.function import Function
from gemm.problem.problem import Flattened, Operand, Problem, ceil_div, round_up

MAX_WORK = 2**31 - 2**16
HOT_BYTES, HOT_READERS = 16384, 256  # an operand this small, with this many blocks, must come through L1


class Builder:
    def __init__(self, problem: Problem, slices: int, regions: Sequence[int] = (), packed: Sequence[int] = ()) -> None:
        """`regions` has the bytes of each of the family's regions.

        `packed` has the same regions' offsets from b, where gemm.pack filled them.
        """
        self._problem, self._slices, self._packed = problem, slices, _slots(packed)
        self._partial_size = finish.partial_size(problem)
        partials = FLOAT_BYTES * slices * self._partial_size if slices > 1 else 0
        _, *offsets, self.workspace_size = offsets_of((partials, *regions))
        self._regions = _slots(offsets)

    def launch(
        self,
        kernel: Kernel,
        schedule: Schedule,
        swapped: bool,
        threads: int,
        shared_bytes: int = 0,
        blocks: int = 0,
        early: bool = True,
        **fields: Value,
    ) -> Launch:
        """`schedule` is over the transposed problem if `swapped`. By default there is a block for each unit of work.

        `early` is the launch's `may_start_early`. `fields` are those of the arguments that only some families use.
        """
        self._check(max(schedule.units, blocks := blocks or schedule.units))
        fixed = self.arguments(schedule, swapped, schedule.slices, blocks=divisor(blocks), **fields)
        source = kernel.source(self._problem)
        return Launch(source, kernel.name, blocks, (threads, 1), shared_bytes, swapped, fixed, early)

    def beside(
        self, swapped: bool, fixed: bytes, kernel: Kernel, threads: int, shared_bytes: int, blocks: int
    ) -> Launch:
        """A launch that shares another's arguments."""
        self._check(blocks)
        source = kernel.source(self._problem)
        return Launch(source, kernel.name, blocks, (threads, 1), shared_bytes, swapped, fixed)

    def program(self, launches: Sequence[Launch]) -> Program:
        """The product, by these launches and the one that adds their slices."""
        p = self._problem
        if not p.outputs:
            return program_of(p, ())
        ending = self.finish(self._slices) if self._slices > 1 else ()
        launches, size = ((*launches, *ending), self.workspace_size) if p.k else ((), 0)
        return program_of(p, launches, size, ending_alone(p))

    def _check(self, blocks: int) -> None:
        if blocks > MAX_WORK:
            raise ValueError(f"{self._problem} is too large for this tile: it makes over {MAX_WORK:,} blocks")

    def finish(self, slices: int) -> tuple[Launch]:
        p, swapped = row_major(self._problem)
        lanes, kernel = finish.lanes(p, slices), finish.KERNEL
        across = finish.THREADS // lanes
        blocks = ceil_div(self._partial_size // finish.RUN, across)
        fixed = self.arguments(Schedule(p, p.m, p.n, 1, p.batch[0]), swapped, slices)
        return (Launch(kernel.source(p), kernel.name, blocks, (across, lanes), 0, swapped, fixed),)

    def arguments(self, schedule: Schedule, swapped: bool, slices: int, **fields: Value) -> bytes:
        p = schedule.problem
        finished, finish_swapped = row_major(self._problem)
        pitch = round_up(finished.n, finish.RUN)
        partials = Operand(pitch, 1, tuple([finished.m * pitch * count for count in _dense(p.batch)]))
        down, across = max(ceil_div(p.m, schedule.m), 1), max(ceil_div(len(schedule.columns), schedule.n), 1)
        band = min(down, schedule.band)

        def is_hot(x: Operand, rows: int) -> bool:
            return schedule.units >= HOT_READERS and prod(p.distinct(x)) * rows * p.k * x.itemsize <= HOT_BYTES

        return arguments_for(p.function).pack_fixed(
            {
                "a_strides": _strides(p.a),
                "b_strides": _strides(p.b),
                "c_strides": _strides(p.c),
                "out_strides": _strides(p.out),
                "partial_strides": _strides(partials if swapped == finish_swapped else partials.transposed()),
                "extra_strides": sum(map(_strides, p.extras or [p.c]), ()),
                "partial_size": self._partial_size,
                "regions": self._regions,
                "packed": self._packed,
                "m": p.m,
                "n": p.n,
                "k": p.k,
                "batch": p.batch,
                "a_slots": _dense(p.distinct(p.a)),
                "b_slots": _dense(p.distinct(p.b)),
                "work_count": min(schedule.units, MAX_WORK),
                "slice_length": min(schedule.slice_length, p.k),
                "full_bands": down // band,
                "a_is_hot": is_hot(p.a, p.m),
                "b_is_hot": is_hot(p.b, p.n),
                "b_along_k": p.b.along_rows,
                "out_is_ragged": schedule.splits_sectors,
                "chain_length": p.k,
                "first_col": schedule.columns.start,
                "end_col": schedule.columns.stop,
                "blocks": divisor(1),
                "gram_parts": 0,
                "triangle": (0, 0, 0),
                "tiles": divisor(down * across),
                "band_tiles": divisor(band * across),
                "band_rows": divisor(band),
                "last_band_rows": divisor(down % band or band),
                "slices": divisor(slices),
                "groups": divisor(ceil_div(p.batch[0], schedule.group)),
                "middle_batch": divisor(p.batch[1]),
                **fields,
            }
        )


def ending_alone(problem: Problem) -> Callable[[], tuple[Launch]]:
    """Makes the launch that stores the result without the product."""
    return partial(_finish_alone, problem.function, problem.flattened())


def _finish_alone(function: Function, flattened: Flattened) -> tuple[Launch]:
    return Builder(Problem.unflattened(flattened, function), 1).finish(0)


def program_of(
    problem: Problem,
    launches: Sequence[Launch],
    workspace_size: int = 0,
    without_product: Callable[[], tuple[Launch, ...]] = tuple,
) -> Program:
    p = problem
    itemsizes = (p.a.itemsize, p.b.itemsize, p.c.itemsize, p.out.itemsize, *[x or 1 for x in p.function.extra_bytes])
    return Program(p.function, tuple(launches), workspace_size, itemsizes, p.outer, without_product)


def offsets_of(sizes: Sequence[int]) -> list[int]:
    """Where each of these regions starts when they lie one after another, and where the last ends."""
    return list(accumulate([size and round_up(size, WORKSPACE_ALIGNMENT) for size in sizes], initial=0))


def _slots(values: Sequence[int]) -> tuple[int, ...]:
    return (*values, *[0] * (REGION_SLOTS - len(values)))


def _strides(x: Operand) -> tuple[int, ...]:
    return (x.row, x.col, *x.batch)


@lru_cache(maxsize=256)
def _dense(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(prod(shape[:axis]) if size > 1 else 0 for axis, size in enumerate(shape))
