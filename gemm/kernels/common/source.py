"""The parts of a generated source that every family needs."""

from gemm.kernels.common.arguments import REGION_SLOTS, arguments_for
from gemm.kernels.common.schedule import row_major
from gemm.problem.dtypes import ITEMSIZES
from gemm.problem.problem import BATCH_RANK, Problem


def constants(**values: int) -> str:
    """Sizes that both languages need. Python has them, and a source defines them before its headers."""
    listed = ", ".join(f"{name} = {value:d}" for name, value in values.items())
    return f"namespace gemm {{ constexpr int {listed}; }}\n"


def prelude(problem: Problem) -> str:
    """The start of every source: the problem's function, how its extras repeat in the result, and the arguments."""
    function = problem.function
    choices = "".join(
        f"i == {i} ? Extra{{{size}, {not x.col:d}, {not x.row:d}}} : "
        for i, (size, x) in enumerate(zip(function.extra_bytes, row_major(problem)[0].extras, strict=True))
    )
    return f"""#include "common/words.cuh"
namespace gemm {{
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
{arguments_for(function).assertions}"""


def entry_point(name: str, function: str, threads: int, resident: int = 1) -> str:
    """A kernel that passes the argument struct to `function`; `resident` blocks fit an SM."""
    return (
        f'extern "C" __global__ void __launch_bounds__({threads}, {resident})\n'
        f"{name}(const __grid_constant__ gemm::Arguments args) {{ {function}(args); }}\n"
    )
