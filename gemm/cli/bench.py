"""gemm bench."""

from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gemm.cli.common import (
    add_command,
    add_layouts,
    add_precision,
    add_shapes,
    compile_all,
    layouts_of,
    progress,
    show,
    table,
)
from gemm.dispatch import catalogue, choice
from gemm.errors import integer
from gemm.kernels.gpu import Gpu
from gemm.runtime.device import get_device
from gemm.tuning import program_bench, switch_cases, workloads
from gemm.tuning.data import DATA, PLOTTED
from gemm.tuning.workloads import CLASSES, Case


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "bench", bench)
    add_shapes(parser, "the built-in shapes")
    parser.add_argument(
        "--random", type=int, metavar="N", help="N drawn shapes, odd sizes and misaligned views among them"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--class", dest="groups", choices=CLASSES, action="append", help="only this class")
    add_layouts(parser, "ALL")
    add_precision(parser)
    parser.add_argument("--data", choices=DATA, help="how the operands are drawn; by default, normal")
    parser.add_argument("--packed", action="store_true", help="pass b through gemm.pack beforehand")
    parser.add_argument("--sustained", action="store_true", help="time 2 s of back-to-back calls")
    parser.add_argument(
        "--no-triton", action="store_true", help="leave out Triton's tf32x3, the second peer on large shapes"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--accuracy", action="store_true", help="error and drift against k, beside cuBLAS and TF32")
    mode.add_argument("--host", action="store_true", help="host time of small calls, and NumPy arrays")
    mode.add_argument("--fused", action="store_true", help="epilogues and stand-alone elementwise functions")
    mode.add_argument(
        "--switches",
        nargs="*",
        choices=switch_cases.FRAMEWORKS,
        help="each framework's own calls, with its switch on and off; by default, all that are installed",
    )
    mode.add_argument(
        "--programs",
        nargs="*",
        choices=program_bench.NAMES,
        help="whole PyTorch programs, from an empty cache and a full one; by default, all",
    )
    parser.add_argument("--plot", type=Path, metavar="FILE.png")


def bench(options: Namespace) -> int:
    """Time gemm.matmul beside cuBLAS SGEMM, and check both."""
    cases = _cases(options)
    gpu = get_device().gpu
    if not find_spec("torch"):
        raise ValueError("gemm bench reaches cuBLAS through PyTorch: pip install torch")
    if options.programs is not None:
        return _programs(options, gpu)
    if options.host or options.fused or options.switches is not None:
        return _pairs(options, gpu)
    return _accuracy(options, gpu) if options.accuracy else _speed(options, cases, gpu)


def _cases(options: Namespace) -> list[Case]:
    if options.random is not None:
        cases = workloads.drawn(integer("--random", options.random, 1, 100_000), options.seed, options.precision)
    else:
        cases = workloads.named(options.what, layouts_of(options), options.precision)
    cases = workloads.invariant(cases, options.batch_invariant)
    if not (cases := [case for case in cases if case.group in (options.groups or [case.group])]):
        raise ValueError(f"no shape is of class {' or '.join(options.groups)}")
    return cases


def _speed(options: Namespace, cases: list[Case], gpu: Gpu) -> int:
    from gemm.tuning.bench import compare, summary

    problems = [(case.shape.storage.problem, case.shape.request) for case in cases]
    choices = [choice.choose(problem, gpu, request) for problem, request in problems]
    compile_all((source for chosen in choices for source in chosen.program.sources), gpu)
    triton = bool(find_spec("triton")) and not options.no_triton
    rows = list(
        progress(
            compare(cases, options.data or "normal", triton, options.sustained, options.packed), len(cases), "timing"
        )
    )
    for row, chosen in zip(rows, choices, strict=True):
        row["kernel"] = None if options.packed else str(chosen.config)
    means = summary(rows)
    lines = [
        (
            *(
                row["class"],
                row["shape"],
                row["kernel"] or "",
                f"{row['gemm_us']:.1f}",
                f"{row['flops'] / row['gemm_us'] / 1e6:.1f}",
            ),
            *(f"{row['speedup']:.2f}x", f"{row['triton_us'] / row['gemm_us']:.2f}x" if "triton_us" in row else ""),
            *(f"{row['gemm_error']:.1e}" if row["passed"] else "WRONG", f"{row['cublas_error']:.1e}"),
        )
        for row in rows
    ]
    header = ("class", "shape", "kernel", "us", "TFLOP/s", "over cuBLAS", "over Triton", "error", "cuBLAS error")
    totals = [
        (group, mean["cases"], f"{mean['speedup']:.2f}x", f"{mean['worst']:.2f}x") for group, mean in means.items()
    ]
    data = {"gpu": gpu.name, "cases": rows, "summary": means}
    show(options, data, gpu.name, table(header, lines), table(("class", "cases", "geometric mean", "worst"), totals))
    _plot(options, "speed", rows, gpu)
    return 0 if all(row["passed"] for row in rows) else 1


def _accuracy(options: Namespace, gpu: Gpu) -> int:
    from gemm.tuning.bench import DEPTHS, accuracy

    kinds = [options.data] if options.data else PLOTTED
    measured = accuracy(kinds, options.precision, options.batch_invariant)
    rows = list(progress(measured, len(kinds) * len(DEPTHS), "measuring"))
    lines = [
        (
            *(row["data"], row["k"], *(f"{row[side]:.1e}" for side in ("gemm", "cublas", "tf32"))),
            *(f"{row[f'{side}_drift']:.2f}" for side in ("gemm", "cublas")),
        )
        for row in rows
    ]
    header = ("data", "k", "gemm", "cuBLAS", "TF32", "gemm's drift", "cuBLAS's drift")
    show(options, {"gpu": gpu.name, "errors": rows}, gpu.name, table(header, lines))
    _plot(options, "accuracy", rows, gpu)
    return 0


def _programs(options: Namespace, gpu: Gpu) -> int:
    compile_all(catalogue.sources(gpu), gpu)
    names = options.programs or program_bench.NAMES
    rows = list(progress(program_bench.compare(names), len(names), "running"))
    lines = [
        (
            row["program"],
            *(f"{value:.2f}" for name, value in row.items() if name.endswith("seconds")),
            f"{row['speedup']:.2f}x" if row["passed"] else "WRONG",
        )
        for row in rows
    ]
    header = ("seconds", "first: PyTorch", "empty cache", "full cache", "later: PyTorch", "routed", "speed")
    show(options, {"gpu": gpu.name, "programs": rows}, gpu.name, table(header, lines))
    return 0 if all(row["passed"] for row in rows) else 1


def _pairs(options: Namespace, gpu: Gpu) -> int:
    from gemm.tuning import fused_bench, host_bench, switch_bench

    if options.switches is not None:
        rows = list(switch_bench.compare(options.switches))
    else:
        rows = list((host_bench if options.host else fused_bench).compare())
    lines = [
        (row["call"], f"{row['us']:.1f}", row["peer"], f"{row['peer_us']:.1f}", f"{row['share']:.2f}") for row in rows
    ]
    show(options, {"gpu": gpu.name, "calls": rows}, gpu.name, table(("call", "us", "peer", "peer us", "share"), lines))
    return 0


def _plot(options: Namespace, picture: str, rows: list[dict[str, Any]], gpu: Gpu) -> None:
    if options.plot:
        from gemm.tuning import plots

        getattr(plots, picture)(rows, gpu.name, options.plot)
