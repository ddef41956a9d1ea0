"""The elementwise function at the end of every kernel, as C++ and as the types that it takes and gives."""

from collections.abc import Sequence
from typing import NamedTuple

ITEMSIZES = {"float32": 4, "float16": 2, "bfloat16": 2, "int32": 4, "bool": 1}


class Function(NamedTuple):
    """`body` computes a word from the word `x`, which is the float32 product, and from the words `extra(i)`."""

    body: str = "return x;"
    result: str = "float32"
    extra_bytes: tuple[int, ...] = ()  # of an element of each further operand; 0 for a scalar

    def source(self, repeats: Sequence[tuple[bool, bool]]) -> str:
        """`repeats` says of each extra whether it is the same along a line of the result, and from line to line."""
        extras = (
            f"Extra{{{size}, {along:d}, {across:d}}}"
            for size, (along, across) in zip(self.extra_bytes, repeats, strict=True)
        )
        choices = "".join(f"i == {i} ? {extra} : " for i, extra in enumerate(extras))
        return f"""#include "words.cuh"
namespace gemm {{
struct Function {{
  static constexpr int kExtras = {len(self.extra_bytes)}, kResultBytes = {ITEMSIZES[self.result]};
  static constexpr Extra describe(int i) {{ return {choices}Extra{{}}; }}
  template <class Words>
  static unsigned apply(unsigned x, Words extra) {{
    {self.body}
  }}
}};
}}
"""


IDENTITY = Function()


def copier(dtype: str) -> Function:
    return Function("return extra(0);", dtype, (ITEMSIZES[dtype],))
