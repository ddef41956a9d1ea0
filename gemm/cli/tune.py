"""gemm tune, merge and calibrate."""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from gemm.base.files import write_atomically
from gemm.cli.common import (
    add_arch,
    add_command,
    add_layouts,
    add_precision,
    add_shapes,
    compile_all,
    cublas,
    gpu_of,
    layouts_of,
    progress,
    show,
    table,
)
from gemm.dispatch import catalogue, measured, tuned
from gemm.dispatch.shape import Shape
from gemm.errors import integer
from gemm.runtime import cache
from gemm.runtime.device import get_device
from gemm.tuning import calibration, pruning, search, sweep, workloads


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "tune", tune)
    add_shapes(parser, "the built-in shapes")
    add_layouts(parser, "NN")
    add_precision(parser)
    parser.add_argument("--batch", type=int, default=1, help="for M N K")
    parser.add_argument(
        "--exhaustive", action="store_true", help="try every tile, not only the cost model's favourites"
    )
    parser.add_argument("--budget", type=float, metavar="SECONDS", help="begin no further timing after this long")
    parser.add_argument("--shard", default="1/1", metavar="I/N", help="tune only the I-th of N parts, counted from 1")
    parser.add_argument("--output", type=Path, metavar="FILE", help="by default, your tuning file for this GPU model")
    parser.add_argument("--again", action="store_true", help="also tune the shapes that the file already has")
    parser.add_argument("--picture", type=Path, metavar="FILE.png", help="by default, tuning.png in the cache folder")
    parser.add_argument("--dry-run", action="store_true", help="list and compile the candidates; needs no GPU")
    add_arch(parser)

    parser = add_command(commands, "merge", merge)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE")

    parser = add_command(commands, "calibrate", calibrate)
    parser.add_argument("--shapes", type=int, help="how many to draw; by default 800, or 12,000 for --catalogue")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--samples", type=Path, metavar="FILE", help="also save the timings")
    task = parser.add_mutually_exclusive_group()
    task.add_argument("--output", type=Path, metavar="FILE", help="write the weights here, and do not keep them")
    task.add_argument("--judge", action="store_true", help="hold the weights against an exhaustive search")
    task.add_argument(
        "--catalogue", type=Path, metavar="FILE", help="choose the default kernels by the shipped weights; needs no GPU"
    )


def tune(options: Namespace) -> None:
    """Find the fastest kernel for each shape, and save it for matmul and plan."""
    cases = workloads.named(options.what, layouts_of(options), options.precision, options.batch)
    cases = workloads.invariant(cases, options.batch_invariant)
    shapes = _shard(list(dict.fromkeys(case.shape.key for case in cases)), options.shard)
    deadline = sweep.deadline_for(options.budget)
    if options.dry_run:
        return _dry_run(options, shapes)
    if options.arch:
        raise ValueError("tuning times this machine's GPU: --arch goes with --dry-run")
    device = get_device()
    path, entries = options.output or tuned.default_path(device.gpu.name), []
    try:
        results = sweep.sweep(shapes, device, path, options.exhaustive, deadline, options.again, cublas())
        with closing(results):  # which saves what is waiting
            for entry in progress(results, len(shapes), "tuning"):
                entries.append(entry)
    finally:
        if 0 < len(entries) < len(shapes):
            print(
                f"gemm: {len(entries)} of {len(shapes)} shapes are in {path}; the same command resumes", file=sys.stderr
            )
    return _report(options, entries, path, options.picture or cache.folder() / "tuning.png")


def merge(options: Namespace) -> None:
    """Join tuning files, such as the shards of one sweep."""
    _report(options, list(sweep.merge(options.files, options.output).entries.values()), options.output, None)


def calibrate(options: Namespace) -> None:
    """Fit the cost model's weights to this GPU model and keep them, judge them, or make the catalogue."""
    usual, least = (pruning.PROBLEMS, pruning.LEAST_PROBLEMS) if options.catalogue else (calibration.SHAPES, 1)
    count = integer("--shapes", usual if options.shapes is None else options.shapes, least, 100_000)
    if options.catalogue:
        parts = pruning.parts(pruning.problems(count, options.seed))
        write_atomically(options.catalogue, catalogue.as_csv(parts).encode())
        sizes = {arch: len(part) for arch, part in parts.items()}
        return show(options, sizes, f"wrote {sum(sizes.values())} rows to {options.catalogue}")
    cases = workloads.drawn(count, options.seed)
    cases += [] if options.judge else workloads.assorted(count // 2, options.seed)
    shapes = [case.shape for case in cases]
    device = get_device()
    samples = list(
        progress((calibration.judge if options.judge else calibration.measure)(shapes, device), len(shapes), "timing")
    )
    if options.samples:
        write_atomically(options.samples, json.dumps(samples).encode())
    if options.judge:
        verdict = calibration.verdict(samples)
        return show(
            options, verdict, table(("figure", "value"), [(name, f"{value:.3f}") for name, value in verdict.items()])
        )
    weights = calibration.fit(samples, device.gpu)
    if path := options.output:
        write_atomically(path, calibration.as_json(weights, device.gpu).encode())
    else:
        path = measured.write(device.gpu.name, "costs", weights)
    return show(options, weights, f"wrote {len(weights)} weights to {path}")


def _shard(shapes: list[Shape], text: str) -> list[Shape]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"--shard must be I/N with I from 1 to N, not {text!r}")
    return shapes[int(match[1]) - 1 :: int(match[2])]


def _dry_run(options: Namespace, shapes: list[Shape]) -> None:
    gpu = gpu_of(options)
    configs = {shape: search.configs_for(shape, gpu, options.exhaustive) for shape in shapes}
    counts = compile_all((source for shape in shapes for source in search.sources_for(shape, gpu, configs[shape])), gpu)
    data = counts | {"candidates": {str(shape): list(map(str, configs[shape])) for shape in shapes}}
    rows = [("" if number else shape, config) for shape in shapes for number, config in enumerate(configs[shape])]
    show(options, data, table(("shape", "candidate"), rows), f"{counts['kernels']} kernels for {gpu.arch} are compiled")


def _report(options: Namespace, entries: Sequence[tuned.Entry], path: Path, picture: Path | None) -> None:
    def gain(entry: tuned.Entry, other: str) -> str:
        return f"{entry[other] / entry['microseconds']:.2f}x" if entry.get(other) and entry.get("microseconds") else ""

    rows = [
        (
            tuned.shape_of(entry),
            *(entry.get(name, "") for name in ("tile", "split_k", "arithmetic", "microseconds")),
            gain(entry, "default_microseconds"),
            gain(entry, "cublas_microseconds"),
        )
        for entry in entries
    ]
    header = ("shape", "winner", "split-K", "arithmetic", "us", "over default", "over cuBLAS")
    show(
        options,
        {"file": str(path), "entries": entries},
        table(header, rows),
        f"saved in {path}" + f"; picture in {picture}" * bool(picture),
    )
    if picture:
        from gemm.tuning import plots

        picture.parent.mkdir(parents=True, exist_ok=True)
        plots.tiles_by_shape(entries, picture)
