"""The parts of a generated source that every family needs. Each kernel has a source of its own."""

from functools import cache, lru_cache
from typing import NamedTuple

from gemm.kernels.common.arguments import REGION_SLOTS, arguments_for
from gemm.kernels.common.schedule import row_major
from gemm.problem.dtypes import ITEMSIZES
from gemm.problem.function import IDENTITY, Function
from gemm.problem.problem import BATCH_RANK, Problem


class Kernel(NamedTuple):
    name: str
    text: str  # its source, after the function and the arguments
    stores: bool = True  # if it never writes the result, one source serves every epilogue

    @classmethod
    def of(cls, name: str, text: str, function: str, threads: int, resident: int = 1, stores: bool = True) -> "Kernel":
        """Passes the argument struct to `function`, which `text` declares; `resident` blocks fit an SM."""
        text += f'extern "C" __global__ void __launch_bounds__({threads}, {resident})\n'
        text += f"{name}(const __grid_constant__ gemm::Arguments args) {{ {function}(args); }}\n"
        return cls(name, text, stores)

    def source(self, problem: Problem) -> str:
        if self.stores and problem.extras:
            repeats = tuple([(not x.col, not x.row) for x in row_major(problem)[0].extras])
            return source_of(problem.function, repeats, self.text)
        function = problem.function if self.stores else _idle(len(problem.extras))
        return source_of(function, ((True, True),) * len(function.extra_bytes), self.text)


def constants(**values: int) -> str:
    """Sizes that both languages need. Python has them, and a source defines them before its headers."""
    listed = ", ".join(f"{name} = {value:d}" for name, value in values.items())
    return f"namespace gemm {{ constexpr int {listed}; }}\n"


@cache
def _idle(extras: int) -> Function:
    """One that does nothing, and leaves room for that many extras in the arguments."""
    return Function(extra_bytes=(0,) * extras) if extras > 1 else IDENTITY


@lru_cache(maxsize=4096)
def source_of(function: Function, repeats: tuple[tuple[bool, bool], ...], text: str) -> str:
    """`repeats` says whether each extra is the same along the result's lines, and across them."""
    choices = "".join(
        f"i == {i} ? Extra{{{size}, {along:d}, {across:d}}} : "
        for i, (size, (along, across)) in enumerate(zip(function.extra_bytes, repeats, strict=True))
    )
    words = "" if function.body == IDENTITY.body else '#include "common/words.cuh"\n'
    return f"""{words}namespace gemm {{
struct Extra {{ int bytes; bool same_along_line, same_across_lines; }};  // a scalar has 0 bytes
struct Function {{
  static constexpr int kExtras = {len(function.extra_bytes)}, kResultBytes = {ITEMSIZES[function.result]};
  static constexpr Extra describe(int i) {{ return {choices}Extra{{}}; }}
  template <class Words>
  static unsigned apply(unsigned x, Words extra) {{
    {function.body}
  }}
}};
}}
{constants(kBatchRank=BATCH_RANK, kRegionSlots=REGION_SLOTS)}#include "common/arguments.cuh"
{arguments_for(function).assertions}{text}"""
