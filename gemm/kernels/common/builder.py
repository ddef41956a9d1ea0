"""Puts a Program together: lays out its workspace, packs its launches' arguments, and ends split-K."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod

from gemm.kernels.common import finish
from gemm.kernels.common.arguments import REGION_SLOTS, Value, arguments_for, divisor
from gemm.kernels.common.schedule import Schedule, row_major
from gemm.kernels.common.source import prelude
from gemm.kernels.program import WORKSPACE_ALIGNMENT, Launch, Program
from gemm.problem.problem import Operand, Problem, ceil_div, round_up

MAX_WORK = 2**31 - 2**16
HOT_BYTES, HOT_READERS = 16384, 256  # an operand this small, with this many blocks, must come through L1


class Builder:
    def __init__(
        self, problem: Problem, slices: int, kernels: str, regions: Sequence[int] = (), packed: Sequence[int] = ()
    ) -> None:
        """`kernels` is the family's part of the source, and `regions` has the bytes of each of its regions.

        `packed` has the same regions' offsets from b, where gemm.pack filled them.
        """
        self._problem, self._slices, self._packed = problem, slices, _slots(packed)
        self._source = prelude(problem) + (kernels if problem.k else "") + finish.SOURCE
        partials = finish.SUM_BYTES * slices * finish.partial_size(problem) if slices > 1 else 0
        _, *self._regions, self.workspace_size = offsets_of((partials, *_slots(regions)))

    def launch(
        self,
        kernel: str,
        schedule: Schedule,
        swapped: bool,
        threads: int,
        shared_bytes: int = 0,
        blocks: int = 0,
        **fields: Value,
    ) -> Launch:
        """`schedule` is over the transposed problem if `swapped`. By default there is a block for each unit of work.

        `fields` are those of the arguments that only some families use.
        """
        if max(schedule.units, blocks) > MAX_WORK:
            raise ValueError(f"{self._problem} is too large for this tile: it makes over {MAX_WORK:,} blocks")
        fixed = self._arguments(schedule, swapped, schedule.slices, blocks=divisor(blocks or schedule.units), **fields)
        return Launch(self._source, kernel, blocks or schedule.units, (threads, 1), shared_bytes, swapped, fixed)

    def program(self, launches: Sequence[Launch]) -> Program:
        """The product, by these launches and the one that adds their slices."""
        p = self._problem
        if not p.outputs:
            return program_of(p, (), (), 0)
        if not p.k:
            return program_of(p, (), [self._finish(0)], 0)
        ending = [self._finish(self._slices)] if self._slices > 1 else []
        return program_of(p, [*launches, *ending], [self._finish(0)], self.workspace_size)

    def _finish(self, slices: int) -> Launch:
        p, swapped = row_major(self._problem)
        lanes = finish.lanes(p, slices)
        across = finish.THREADS // lanes
        blocks = ceil_div(finish.partial_size(p) // finish.RUN, across)
        fixed = self._arguments(Schedule(p, p.m, p.n, 1, p.batch[0]), swapped, slices)
        return Launch(self._source, finish.KERNEL, blocks, (across, lanes), 0, swapped, fixed)

    def _arguments(self, schedule: Schedule, swapped: bool, slices: int, **fields: Value) -> bytes:
        p = schedule.problem
        finished, finish_swapped = row_major(self._problem)
        pitch = round_up(finished.n, finish.RUN)
        partials = Operand(pitch, 1, _dense(p.batch, finished.m * pitch))
        down, across = max(ceil_div(p.m, schedule.m), 1), max(ceil_div(len(schedule.columns), schedule.n), 1)
        band = min(down, schedule.band)

        def is_hot(x: Operand, rows: int) -> bool:
            return prod(p.distinct(x)) * rows * p.k * x.itemsize <= HOT_BYTES and schedule.units >= HOT_READERS

        return arguments_for(p.function).pack_fixed(
            {
                "a_strides": _strides(p.a),
                "b_strides": _strides(p.b),
                "c_strides": _strides(p.c),
                "out_strides": _strides(p.out),
                "partial_strides": _strides(partials if swapped == finish_swapped else partials.transposed()),
                "extra_strides": _strides(*p.extras or [p.c]),
                "partial_size": finish.partial_size(self._problem),
                "regions": tuple(self._regions),
                "packed": self._packed,
                "m": p.m,
                "n": p.n,
                "k": p.k,
                "batch": p.batch,
                "a_slots": _dense(p.distinct(p.a), 1),
                "b_slots": _dense(p.distinct(p.b), 1),
                "work_count": min(schedule.units, MAX_WORK),
                "slice_length": min(schedule.slice_length, p.k),
                "full_bands": down // band,
                "a_is_hot": is_hot(p.a, p.m),
                "b_is_hot": is_hot(p.b, p.n),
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


def program_of(
    problem: Problem, launches: Sequence[Launch], without_product: Sequence[Launch], workspace_size: int
) -> Program:
    p = problem
    itemsizes = (*(x.itemsize for x in (p.a, p.b, p.c, p.out)), *(size or 1 for size in p.function.extra_bytes))
    return Program(p.function, tuple(launches), tuple(without_product), workspace_size, itemsizes, p.outer)


def offsets_of(sizes: Sequence[int]) -> list[int]:
    """Where each of these regions starts when they lie one after another, and where the last ends."""
    return list(accumulate((round_up(size, WORKSPACE_ALIGNMENT) for size in sizes), initial=0))


def _slots(values: Sequence[int]) -> tuple[int, ...]:
    return (*values, *[0] * (REGION_SLOTS - len(values)))


def _strides(*operands: Operand) -> tuple[int, ...]:
    return tuple(stride for x in operands for stride in (x.row, x.col, *x.batch))


def _dense(shape: tuple[int, ...], unit: int) -> tuple[int, ...]:
    return tuple(unit * prod(shape[:axis]) if size > 1 else 0 for axis, size in enumerate(shape))
