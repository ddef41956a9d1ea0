"""A problem in BLAS's terms: sizes, transposes and leading dimensions, in row-major storage."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gemm.errors import integer
from gemm.problem.function import IDENTITY, Function
from gemm.problem.layout import Layout
from gemm.problem.problem import MAX_SIZE, Problem
from gemm.problem.signature import Signature, problem_of

MAX_ELEMENTS = 2**48  # that an array may span


@dataclass(frozen=True)
class Storage:
    """Each array as it is stored, with shape (batch, rows, columns), and the epilogue if there is one."""

    a: Layout
    b: Layout
    out: Layout
    trans_a: bool
    trans_b: bool
    batch_invariant: bool = False
    function: Function = IDENTITY
    extras: tuple[Layout | None, ...] = ()
    extra_types: tuple[str, ...] = ()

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
        batch_invariant: bool = False,
    ) -> "Storage":
        sizes = {"m": m, "n": n, "k": k, "batch": batch}
        m, n, k, batch = (integer(name, size, 0, MAX_SIZE) for name, size in sizes.items())
        if trans_a not in (False, True) or trans_b not in (False, True):
            raise TypeError(f"trans_a and trans_b must be True or False, not {trans_a!r} and {trans_b!r}")
        if batch_strides is not None and (not hasattr(batch_strides, "__len__") or len(batch_strides) != 3):
            raise ValueError(f"batch_strides must be (a, b, out), not {batch_strides!r}")
        stored = {
            "lda": (lda, (k, m) if trans_a else (m, k)),
            "ldb": (ldb, (n, k) if trans_b else (k, n)),
            "ldc": (ldc, (m, n)),
        }
        layouts = []
        for i, (name, (pitch, (rows, cols))) in enumerate(stored.items()):
            pitch = cols if pitch is None else integer(name, pitch, cols, MAX_ELEMENTS)
            stride = (
                rows * pitch if batch_strides is None else integer("a batch stride", batch_strides[i], 0, MAX_ELEMENTS)
            )
            layouts.append(Layout((batch, rows, cols), (stride, pitch, 1)))
            if layouts[-1].span[1] > layouts[-1].itemsize * MAX_ELEMENTS:
                raise ValueError(f"an array of shape {layouts[-1].shape} with {name}={pitch} spans over 2^48 elements")
        a, b, out = layouts
        return cls(a, b, out, bool(trans_a), bool(trans_b), batch_invariant)

    @property
    def stored(self) -> dict[str, Layout]:
        return {"a": self.a, "b": self.b, "out": self.out}

    @cached_property
    def signature(self) -> Signature:
        a, b = (x.transposed() if flag else x for x, flag in ((self.a, self.trans_a), (self.b, self.trans_b)))
        out = self.out._replace(dtype=self.function.result)
        return Signature(a, b, None, out, self.extras, self.function, 0, self.batch_invariant)

    @cached_property
    def problem(self) -> Problem:
        return problem_of(self.signature).folded()

    def check(self, name: str, given: Layout) -> None:
        """Accepts the stored matrices, or the same with their rows' padding; one that repeats may be given once."""
        stored = self.stored[name]
        (batch, rows, cols), (batch_stride, pitch, _) = stored.shape, stored.strides
        if len(given.shape) in (2, 3) and given.shape[-2] == rows and given.shape[-1] in (cols, pitch):
            shape = (batch, rows, given.shape[-1])
            count = given.shape[0] if len(given.shape) == 3 else 1
            if count == batch or (count == 1 and not batch_stride):
                wanted = stored._replace(shape=shape).broadcast_to(shape, name)
                if not stored.size or given.broadcast_to(shape, name).strides == wanted.strides:
                    return
        skip = batch == 1
        raise ValueError(
            f"{name} has shape {given.shape} and strides {given.strides}, but the plan stores it "
            f"with shape {stored.shape[skip:]} and strides {stored.strides[skip:]}"
        )
