"""The elementwise function at the end of every kernel, as C++ and as the types that it takes and gives."""

from typing import NamedTuple

from gemm.problem.dtypes import ITEMSIZES


class Function(NamedTuple):
    """`body` computes a word from the word `x`, which is the float32 product, and from the words `extra(i)`."""

    body: str = "return x;"
    result: str = "float32"
    extra_bytes: tuple[int, ...] = ()  # of an element of each further operand; 0 for a scalar


IDENTITY = Function()


def copier(dtype: str) -> Function:
    return Function("return extra(0);", dtype, (ITEMSIZES[dtype],))
