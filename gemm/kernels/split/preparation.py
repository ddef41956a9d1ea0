"""The launches that come before a product of pieces, and their regions of the workspace.

`survey` and `tally` (guard.cuh) find each row's scale and the guard's evidence.
`presplit` (planes.cuh) writes b's pieces.
"""

from dataclasses import replace
from functools import cache
from math import prod
from typing import NamedTuple

from gemm.kernels.common import counts
from gemm.kernels.common.builder import Builder, offsets_of
from gemm.kernels.common.source import Kernel, constants
from gemm.kernels.gpu import Gpu
from gemm.kernels.program import Launch
from gemm.kernels.split import split
from gemm.kernels.split.split import FORMATS, PIECE_BYTES, RAW_THREADS, is_scaled
from gemm.problem.problem import Operand, Problem, ceil_div, round_up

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
    planes: int = 0  # b's pieces
    maxima: int = 0  # each row's largest magnitude in each span of k
    scales: int = 0
    evidence: int = 0
    verdicts: int = 0  # on whether b holds the values of a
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
        p, n, self.parts = problem, problem.n, [range(problem.n)]
        self._b_count = prod(p.distinct(p.b))
        if width and self._steps(range(n)) * self._step_bytes > PLANES_BYTES:
            most = max(PLANES_BYTES // (self._steps(range(width)) * self._step_bytes), 1) * width
            length = round_up(ceil_div(n, ceil_div(n, most)), width)
            self.parts = [range(first, min(first + length, n)) for first in range(0, n, length)]
        self._is_packed = bool(problem.packed[1]) and panel == PACKED_PANEL  # what gemm.pack made of b serves
        self.surveyed_rows = _surveyed_rows(p, p.a, p.m) + (0 if self._is_packed else _surveyed_rows(p, p.b, n))
        is_square = p.m == n and p.flops and not p.batch_invariant
        self.gram_parts = min(ceil_div(GRAM_BLOCKS, p.count), ceil_div(n * p.k, panel * DEPTH)) if is_square else 0

    @classmethod
    def of_packing(cls, problem: Problem) -> "Preparation":
        """What gemm.pack does with the problem's b."""
        return cls(alone(problem), "guarded", PACKED_PANEL)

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

    def launches(self, builder: Builder, swapped: bool, fixed: bytes, columns: range, gpu: Gpu) -> list[Launch]:
        """Those that come before the launch that multiplies these columns, with its arguments."""
        p, rows, scaled, launches = self._problem, self.surveyed_rows, is_scaled(self._arithmetic), []
        survey, tally, presplit = _kernels(self._arithmetic, self._panel, p.a.along_rows, p.b.along_rows)

        def add(kernel: Kernel, blocks: int, shared_bytes: int = 0) -> None:
            launches.append(builder.beside(swapped, fixed, kernel, RAW_THREADS, shared_bytes, blocks))

        if scaled and not columns.start:
            add(survey, rows // SURVEY_ROWS * ceil_div(p.k, SURVEY_SPAN), WORD_BYTES * SURVEY_ROWS * SURVEY_SPAN)
            add(tally, rows // TALLY_ROWS)
        comparing = 0 if columns.start else min(p.count * self.gram_parts, GRAM_BLOCKS)
        if not self._is_packed:
            add(presplit, comparing + self._steps(columns))
        elif scaled or p.k >= GUARD_SAMPLE or self.gram_parts:  # only the GPU knows which split was kept
            add(presplit, comparing + min(self._steps(columns), 6 * gpu.sms))
        return launches

    def _steps(self, columns: range) -> int:
        return self._b_count * ceil_div(len(columns), self._panel) * ceil_div(self._problem.k, DEPTH)


def fault(problem: Problem, arithmetic: str) -> str | None:
    p = problem
    if arithmetic == "guarded" and p.k < GUARD_SAMPLE:
        return f"the guard needs k of at least {GUARD_SAMPLE}"
    rows = _surveyed_rows(p, p.a, p.m) + _surveyed_rows(p, p.b, p.n)
    return "the operands have over 2^31 rows and columns" if rows >= 2**31 else None


def _surveyed_rows(problem: Problem, x: Operand, rows: int) -> int:
    return prod(problem.distinct(x)) * round_up(rows, SURVEY_ROWS)


def alone(problem: Problem) -> Problem:
    """The problem's b with no a, and not packed."""
    return replace(problem, m=0, packed=(0, 0))


@cache
def _kernels(arithmetic: str, panel: int, a_along_k: bool, b_along_k: bool) -> list[Kernel]:
    orders = f"<{a_along_k:d}, {b_along_k:d}>"
    functions = {
        "gemm_survey_magnitudes": ("guard", f"Guard{orders}::survey"),
        "gemm_tally_scales": ("guard", f"Guard{orders}::tally"),
        "gemm_presplit_operand": ("planes", f"Planes<gemm::Arithmetic::{arithmetic}, {panel}>::presplit{orders}"),
    }
    return [
        Kernel.of(
            name, f'{CONSTANTS}#include "split/{header}.cuh"\n', f"gemm::{function}", RAW_THREADS, 3, stores=False
        )
        for name, (header, function) in functions.items()
    ]
