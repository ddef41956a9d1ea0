"""The options and the output that the commands share."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

from gemm.dispatch.gpus import typical_gpu
from gemm.dispatch.request import PRECISIONS
from gemm.kernels.gpu import DEFAULT_ARCH, Gpu
from gemm.problem.problem import TRANSPOSES
from gemm.runtime import compiling
from gemm.runtime.device import device_count, get_device
from gemm.tuning import sweep

Item = TypeVar("Item")


def add_command(commands: Any, name: str, command: Callable[[Namespace], int | None]) -> ArgumentParser:
    parser: ArgumentParser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
    parser.set_defaults(command=command)
    parser.add_argument("--json", action="store_true", help="print JSON for programs")
    parser.add_argument(
        "--tiles", type=Path, action="append", default=[], metavar="FILE", help="a CSV file of further SIMT tiles"
    )
    return parser


def add_precision(parser: ArgumentParser) -> None:
    parser.add_argument("--precision", choices=PRECISIONS, default="float32")
    parser.add_argument("--batch-invariant", action="store_true", help="a row's bits do not depend on the other rows")


def add_layouts(parser: ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--layout",
        type=str.upper,
        choices=(*TRANSPOSES, "ALL"),
        default=default,
        help="T marks an operand stored transposed",
    )


def layouts_of(options: Namespace) -> tuple[str, ...]:
    return TRANSPOSES if options.layout == "ALL" else (options.layout,)


def add_arch(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--arch", "--gpu", help=f"such as sm_80 or 'RTX 4090'; by default this machine's, or else {DEFAULT_ARCH}"
    )


def add_shapes(parser: ArgumentParser, default: str | None) -> None:
    """With a default, they may be left out."""
    parser.add_argument(
        "what", nargs="*" if default else "+", metavar="M N K | FILE", help=default and f"by default, {default}"
    )


def add_sizes(parser: ArgumentParser) -> None:
    for name in "mnk":
        parser.add_argument(name, type=int, metavar=name.upper())


def add_problem(parser: ArgumentParser) -> None:
    """All but its sizes."""
    parser.add_argument(
        "--layout", type=str.upper, choices=TRANSPOSES, default="NN", help="T marks an operand stored transposed"
    )
    parser.add_argument("--batch", type=int, default=1)
    add_precision(parser)
    parser.add_argument("--tile", help="a name from `gemm tiles` or `gemm explain`")
    parser.add_argument("--split-k", type=int)


def problem_of(options: Namespace) -> dict[str, Any]:
    """The arguments for gemm.plan."""
    names = ("m", "n", "k", "batch", "precision", "tile", "split_k", "batch_invariant", "lda", "ldb", "ldc")
    transposes = {"trans_a": options.layout[0] == "T", "trans_b": options.layout[1] == "T"}
    return {name: getattr(options, name, None) for name in names} | transposes


def gpu_of(options: Namespace) -> Gpu:
    return typical_gpu(options.arch or DEFAULT_ARCH) if options.arch or not device_count() else get_device().gpu


def progress(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    console = Console(stderr=True)
    if console.is_terminal:
        yield from track(items, what, total, console=console, transient=True)
        return
    for done, item in enumerate(items, 1):
        if total > 1 and 10 * done // total > 10 * (done - 1) // total:
            print(f"{what}: {done}/{total}", file=sys.stderr)
        yield item


def compile_all(sources: Iterable[str], gpu: Gpu) -> dict[str, int]:
    distinct = dict.fromkeys(sources)
    missing = compiling.missing(distinct, gpu.target)
    compiled = list(progress(compiling.compile_all(missing, gpu.target), len(missing), "compiling"))
    return {"kernels": len(distinct), "compiled": len(compiled)}


def cublas() -> sweep.Peer | None:
    """What times it, where PyTorch is installed."""
    if not find_spec("torch"):
        return None
    from gemm.tuning import bench

    return bench.cublas_on if bench.torch.cuda.is_available() else None


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Columns that start with a digit in every row are set to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, name in enumerate(header):
        numeric = all(
            row[column].rstrip("x%").replace(".", "").replace("e-", "").isdigit() or not row[column] for row in cells
        )
        grid.add_column(name, justify="right" if numeric else "left")
    for row in cells:
        grid.add_row(*row)
    console = Console(width=240, markup=False, emoji=False, highlight=False)
    with console.capture() as captured:
        console.print(grid)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def show(options: Namespace, data: object, *text: str) -> None:
    print(json.dumps(data, indent=1) if options.json else "\n\n".join(text))
