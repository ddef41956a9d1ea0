"""One row of a shapes file: a problem to tune or to time."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from gemm.dispatch.request import Request
from gemm.problem.problem import TRANSPOSES, VECTOR_BYTES, Problem, round_up
from gemm.problem.storage import Storage


@dataclass(frozen=True)
class Shape:
    m: int
    n: int
    k: int
    batch: int = 1
    transposes: str = "NN"
    precision: str = "float32"
    lda: int | None = None
    ldb: int | None = None
    ldc: int | None = None
    shared: str = ""  # the operands, of "ab", that are one matrix for the whole batch
    batch_invariant: bool = False

    @classmethod
    def of(cls, problem: Problem, precision: str) -> "Shape":
        """What tuning tells problems apart by. A leading dimension counts only for whether it allows vector access."""
        p = problem.folded()
        pitches, along_rows = [], []
        for x, rows, cols in ((p.a, p.m, p.k), (p.b, p.n, p.k), (p.out, p.m, p.n)):
            along_rows.append(x.along_rows if min(rows, cols) > 1 else rows == 1)
            width, ragged = cols if along_rows[-1] else rows, x.is_ragged(rows, cols)
            vector = VECTOR_BYTES // x.itemsize
            dense = min(rows, cols) == 1 or ragged == bool(width % vector)
            dense |= x is p.out and not along_rows[-1]  # which no shape can say
            pitches.append(None if dense else width + 1 if ragged else round_up(width, vector))
        transposes = "TN"[along_rows[0]] + "NT"[along_rows[1]]
        shared = "".join(name for name, x in (("a", p.a), ("b", p.b)) if p.count > 1 and not any(x.batch))
        lda, ldb, ldc = pitches
        shape = cls(p.m, p.n, p.k, p.count, transposes, precision, lda, ldb, ldc, shared, p.batch_invariant)
        folds_further = shared and p.flops and shape.storage.problem.count != p.count
        return shape.key if folds_further else shape

    @classmethod
    def from_columns(cls, row: Mapping[str, Any]) -> "Shape":
        """From the cells of a file, among which may be others."""
        return cls(**{name: row[column] for column, name in COLUMNS.items() if column in row})

    @property
    def columns(self) -> dict[str, Any]:
        return {column: getattr(self, name) for column, name in COLUMNS.items()}

    @cached_property
    def storage(self) -> Storage:
        if self.transposes not in TRANSPOSES:
            raise ValueError(f"layout must be one of {', '.join(TRANSPOSES)}, not {self.transposes!r}")
        if self.shared not in ("", "a", "b", "ab"):
            raise ValueError(f"shared must be a, b or ab, not {self.shared!r}")
        trans_a, trans_b = (letter == "T" for letter in self.transposes)
        arguments = (self.m, self.n, self.k, trans_a, trans_b, self.lda, self.ldb, self.ldc, self.batch)
        stored = Storage.of(*arguments).stored
        strides = [0 if name in self.shared else x.strides[0] for name, x in stored.items()]
        return Storage.of(*arguments, strides, self.batch_invariant)

    @property
    def request(self) -> Request:
        return Request.of(self.precision, batch_invariant=self.batch_invariant)

    @property
    def key(self) -> "Shape":
        return Shape.of(self.storage.problem, self.precision)

    def __str__(self) -> str:
        notes = [
            self.transposes,
            *(f"{name}={value}" for name in ("lda", "ldb", "ldc", "shared") if (value := getattr(self, name))),
            *[self.precision] * (self.precision != "float32"),
            *["batch-invariant"] * self.batch_invariant,
        ]
        batch = f"{self.batch} of " if self.batch != 1 else ""
        return " ".join([f"{batch}{self.m}x{self.n}x{self.k}", *notes])


# The field that each column of a shape or tuning file holds.
COLUMNS = {"layout" if field.name == "transposes" else field.name: field.name for field in fields(Shape)}
