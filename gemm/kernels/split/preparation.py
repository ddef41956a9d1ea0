"""The launches that come before a product of pieces, and their regions of the workspace.

`survey` and `tally` (guard.cuh) find each row's scale and the guard's evidence.
`presplit` (planes.cuh) writes b's pieces.
"""

from dataclasses import replace
from math import prod
from typing import NamedTuple

from gemm.kernels.common import counts
from gemm.kernels.common.builder import Builder, offsets_of
from gemm.kernels.common.schedule import Schedule
from gemm.kernels.common.source import constants, entry_point
from gemm.kernels.gpu import Gpu
from gemm.kernels.program import Launch
from gemm.kernels.split import split
from gemm.kernels.split.split import FORMATS, PIECE_BYTES, RAW_THREADS, is_scaled
from gemm.problem.problem import Problem, ceil_div, round_up

DEPTH = 64  # b's pieces are written this deep at a time, and k is padded to it
PACKED_PANEL = 128  # the panel that gemm.pack prepares for
LEAST_PACKED_SIDE = 64  # under this, padding to whole panels would outweigh the operand
GUARD_SAMPLE = 256  # the k that the guard looks at, and so the least at which it applies
SURVEY_ROWS = SURVEY_SPAN = 128
TALLY_ROWS = 32
WORD_BYTES = 4  # of a surveyed value, a maximum and a scale
EVIDENCE_BYTES = 52
PLANES_BYTES = 800 << 20  # past this, b is split and multiplied some columns at a time
GRAM_BLOCKS = 256  # that share the comparing of a with b


class Regions(NamedTuple):
    planes: int  # b's pieces
    maxima: int  # each row's largest magnitude in each span of k
    scales: int
    evidence: int
    verdicts: int  # on whether b holds the values of a
    carries: int = 0  # the second level of long sums


CONSTANTS = split.CONSTANTS + constants(
    kPresplitDepth=DEPTH,
    kGuardSample=GUARD_SAMPLE,
    kSurveyRows=SURVEY_ROWS,
    kSurveySpan=SURVEY_SPAN,
    kTallyRows=TALLY_ROWS,
    kGramBlocks=GRAM_BLOCKS,
    kEvidenceBytes=EVIDENCE_BYTES,
    **{f"k{name.title()}Region": slot for slot, name in enumerate(Regions._fields)},
)


class Preparation:
    """For a problem whose b is split ahead of the product, in panels of `panel` rows."""

    def __init__(self, problem: Problem, arithmetic: str, panel: int, width: int | None = None) -> None:
        """`parts` are ranges of columns whose pieces fit the workspace, in whole tiles of `width`, or else just one."""
        self._problem, self._arithmetic, self._panel = problem, arithmetic, panel
        self._step_bytes = panel * DEPTH * FORMATS[arithmetic][-1].planes * PIECE_BYTES
        n, self.parts = problem.n, [range(problem.n)]
        if width and self._steps(range(n)) * self._step_bytes > PLANES_BYTES:
            most = max(PLANES_BYTES // (self._steps(range(width)) * self._step_bytes), 1) * width
            length = round_up(ceil_div(n, ceil_div(n, most)), width)
            self.parts = [range(first, min(first + length, n)) for first in range(0, n, length)]
        self._is_packed = bool(problem.packed[1]) and panel == PACKED_PANEL  # what gemm.pack made of b serves

    @classmethod
    def of_packing(cls, problem: Problem) -> "Preparation":
        """What gemm.pack does with the problem's b."""
        return cls(alone(problem), "guarded", PACKED_PANEL)

    @property
    def surveyed_rows(self) -> int:
        p = self._problem
        a, b = (prod(p.distinct(x)) * round_up(rows, SURVEY_ROWS) for x, rows in ((p.a, p.m), (p.b, p.n)))
        return a if self._is_packed else a + b

    @property
    def gram_parts(self) -> int:
        p = self._problem
        return (
            min(ceil_div(GRAM_BLOCKS, p.count), ceil_div(p.n * p.k, self._panel * DEPTH))
            if p.m == p.n and p.flops
            else 0
        )

    @property
    def regions(self) -> Regions:
        """The bytes of each."""
        planes, verdicts = (
            self._steps(self.parts[0]) * self._step_bytes,
            WORD_BYTES * self._problem.count * self.gram_parts,
        )
        if not is_scaled(self._arithmetic):
            return Regions(planes, 0, 0, 0, verdicts)
        scales = WORD_BYTES * self.surveyed_rows
        return Regions(planes, scales * ceil_div(self._problem.k, SURVEY_SPAN), scales, EVIDENCE_BYTES, verdicts)

    @property
    def packed_regions(self) -> list[int]:
        """The offset of each from b, if gemm.pack filled them."""
        if not self._is_packed:
            return []
        return [self._problem.packed[1] + at for at in offsets_of(self.of_packing(self._problem).regions)[:-1]]

    def fault(self) -> str | None:
        if self._arithmetic == "guarded" and self._problem.k < GUARD_SAMPLE:
            return f"the guard needs k of at least {GUARD_SAMPLE}"
        return "the operands have over 2^31 rows and columns" if self.surveyed_rows >= 2**31 else None

    def cost(self, gpu: Gpu) -> dict[str, float]:
        """Serial terms."""
        (a_bytes, b_bytes), scaled, terms = counts.operand_bytes(self._problem), is_scaled(self._arithmetic), {}
        b_bytes *= not self._is_packed
        if b_bytes or scaled:
            terms["presplit launch"] = 2.0 * len(self.parts)
            terms[f"presplit {FORMATS[self._arithmetic][0].name}"] = counts.transfer(2.5 * b_bytes, gpu)
        if scaled:
            terms["survey launches"] = 5.0
            terms["survey"] = counts.transfer(a_bytes + b_bytes, gpu)
            terms["tally"] = counts.transfer(self.surveyed_rows * GUARD_SAMPLE * WORD_BYTES, gpu)
        return terms

    def launches(self, builder: Builder, schedule: Schedule, swapped: bool, gpu: Gpu) -> list[Launch]:
        """Those that come before the product of the schedule's columns."""
        k, rows, scaled, launches = self._problem.k, self.surveyed_rows, is_scaled(self._arithmetic), []

        def add(kernel: str, blocks: int, shared_bytes: int = 0) -> None:
            launches.append(
                builder.launch(kernel, schedule, swapped, RAW_THREADS, shared_bytes, blocks, gram_parts=self.gram_parts)
            )

        if scaled and not schedule.columns.start:
            add("survey", rows // SURVEY_ROWS * ceil_div(k, SURVEY_SPAN), WORD_BYTES * SURVEY_ROWS * SURVEY_SPAN)
            add("tally", rows // TALLY_ROWS)
        comparing = 0 if schedule.columns.start else min(self._problem.count * self.gram_parts, GRAM_BLOCKS)
        if not self._is_packed:
            add("presplit", comparing + self._steps(schedule.columns))
        elif scaled or k >= GUARD_SAMPLE or self.gram_parts:  # only the GPU knows which split was kept
            add("presplit", comparing + min(self._steps(schedule.columns), 6 * gpu.sms))
        return launches

    def _steps(self, columns: range) -> int:
        p = self._problem
        return prod(p.distinct(p.b)) * ceil_div(len(columns), self._panel) * ceil_div(p.k, DEPTH)


def alone(problem: Problem) -> Problem:
    """The problem's b with no a, and not packed."""
    return replace(problem, m=0, packed=(0, 0))


def entry_points(arithmetic: str, panel: int, a_along_k: bool, b_along_k: bool) -> str:
    """For a source that has CONSTANTS and includes planes.cuh."""
    guard = f"gemm::Guard<{a_along_k:d}, {b_along_k:d}>"
    planes = f"gemm::Planes<gemm::Arithmetic::{arithmetic}, {panel}, {a_along_k:d}, {b_along_k:d}>"
    owners = ({"survey": guard, "tally": guard} if is_scaled(arithmetic) else {}) | {"presplit": planes}
    return "".join(entry_point(name, f"{owner}::{name}", RAW_THREADS, resident=3) for name, owner in owners.items())
