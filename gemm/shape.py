"""One row of a shapes file: a problem to tune or to time."""

from dataclasses import dataclass
from functools import cached_property

from gemm.cost import is_ragged
from gemm.problem import LAYOUTS, Problem, round_up
from gemm.storage import Storage


@dataclass(frozen=True)
class Shape:
    m: int
    n: int
    k: int
    batch: int = 1
    layout: str = "NN"
    precision: str = "float32"
    lda: int | None = None
    ldb: int | None = None
    ldc: int | None = None
    shared: str = ""  # the operands, of "ab", that are one matrix for the whole batch

    @classmethod
    def of(cls, problem: Problem, precision: str) -> "Shape":
        """What tuning tells problems apart by. A leading dimension counts only for whether it allows vector access."""
        p = problem.folded()
        pitches, along_rows = [], []
        for strides, rows, cols in ((p.a, p.m, p.k), (p.b, p.n, p.k), (p.out, p.m, p.n)):
            along_rows.append(strides.along_rows if min(rows, cols) > 1 else rows == 1)
            width, ragged = cols if along_rows[-1] else rows, is_ragged(strides, rows, cols)
            dense = min(rows, cols) == 1 or ragged == bool(width % 4)
            pitches.append(None if dense else width + 1 if ragged else round_up(width, 4))
        layout = "TN"[along_rows[0]] + "NT"[along_rows[1]]
        shared = "".join(name for name, view in (("a", p.a), ("b", p.b)) if p.count > 1 and not any(view.batch))
        shape = cls(p.m, p.n, p.k, p.count, layout, precision, pitches[0], pitches[1], pitches[2], shared)
        folds_further = shared and p.flops and shape.storage.problem.folded().count != p.count
        return shape.key if folds_further else shape

    @cached_property
    def storage(self) -> Storage:
        if self.layout not in LAYOUTS:
            raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}, not {self.layout!r}")
        if self.shared not in ("", "a", "b", "ab"):
            raise ValueError(f"shared must be a, b or ab, not {self.shared!r}")
        arguments = (
            self.m,
            self.n,
            self.k,
            self.layout[0] == "T",
            self.layout[1] == "T",
            self.lda,
            self.ldb,
            self.ldc,
            self.batch,
        )
        stored = Storage.of(*arguments).stored
        return Storage.of(*arguments, [0 if name in self.shared else x.strides[0] for name, x in stored.items()])

    @property
    def key(self) -> "Shape":
        return Shape.of(self.storage.problem, self.precision)

    def __str__(self) -> str:
        notes = [
            self.layout,
            *(f"{name}={value}" for name in ("lda", "ldb", "ldc", "shared") if (value := getattr(self, name))),
        ]
        batch = f"{self.batch} of " if self.batch != 1 else ""
        return " ".join(
            [f"{batch}{self.m}x{self.n}x{self.k}", *notes, *[self.precision] * (self.precision != "float32")]
        )
