"""A problem in BLAS's terms: sizes, transposes and leading dimensions, in row-major storage."""

from dataclasses import dataclass
from typing import Any

from gemm.errors import integer
from gemm.layout import Layout
from gemm.problem import MAX_SIZE, Problem
from gemm.shapes import problem_of

MAX_ELEMENTS = 2**48  # that an array may span


@dataclass(frozen=True)
class Storage:
    """Each array as it is stored, with shape (batch, rows, columns)."""

    a: Layout
    b: Layout
    out: Layout
    trans_a: bool
    trans_b: bool

    @classmethod
    def of(
        cls,
        m: Any,
        n: Any,
        k: Any,
        trans_a: Any = False,
        trans_b: Any = False,
        lda: Any = None,
        ldb: Any = None,
        ldc: Any = None,
        batch: Any = 1,
        batch_strides: Any = None,
    ) -> "Storage":
        m, n, k, batch = (integer(name, size, 0, MAX_SIZE) for name, size in dict(m=m, n=n, k=k, batch=batch).items())
        if trans_a not in (False, True) or trans_b not in (False, True):
            raise TypeError(f"trans_a and trans_b must be True or False, not {trans_a!r} and {trans_b!r}")
        if batch_strides is not None and (not hasattr(batch_strides, "__len__") or len(batch_strides) != 3):
            raise ValueError(f"batch_strides must be (a, b, out), not {batch_strides!r}")
        stored = {"lda": (lda, (k, m) if trans_a else (m, k)), "ldb": (ldb, (n, k) if trans_b else (k, n)), "ldc": (ldc, (m, n))}
        layouts = []
        for i, (name, (pitch, (rows, cols))) in enumerate(stored.items()):
            pitch = cols if pitch is None else integer(name, pitch, cols, MAX_ELEMENTS)
            stride = rows * pitch if batch_strides is None else integer("a batch stride", batch_strides[i], 0, MAX_ELEMENTS)
            layouts.append(Layout((batch, rows, cols), (stride, pitch, 1)))
            if layouts[-1].span[1] > 4 * MAX_ELEMENTS:
                raise ValueError(f"an array of shape {layouts[-1].shape} with {name}={pitch} spans over 2^48 elements")
        a, b, out = layouts
        return cls(a, b, out, bool(trans_a), bool(trans_b))

    def layout(self, name: str) -> Layout:
        stored: Layout = getattr(self, name)
        return stored

    def problem(self, c: Layout | None = None) -> Problem:
        """Its sizes do not depend on `c`, so neither does a plan's workspace."""
        a, b = (x.transposed() if flag else x for x, flag in ((self.a, self.trans_a), (self.b, self.trans_b)))
        return problem_of(a, b, c, self.out)[0].folded(vectors_only=True)

    def check(self, name: str, given: Layout) -> None:
        """Accepts the stored matrices, or the same with their rows' padding; one that repeats may be given once."""
        stored = self.layout(name)
        (batch, rows, cols), (batch_stride, pitch, _) = stored.shape, stored.strides
        if len(given.shape) in (2, 3) and given.shape[-2] == rows and given.shape[-1] in (cols, pitch):
            shape = (batch, rows, given.shape[-1])
            count = given.shape[0] if len(given.shape) == 3 else 1
            if count == batch or (count == 1 and not batch_stride):
                wanted = stored._replace(shape=shape).broadcast_to(shape, name)
                if not stored.size or given.broadcast_to(shape, name) == wanted:
                    return
        skip = batch == 1
        raise ValueError(
            f"{name} has shape {given.shape} and strides {given.strides}, but the plan stores it "
            f"with shape {stored.shape[skip:]} and strides {stored.strides[skip:]}"
        )
