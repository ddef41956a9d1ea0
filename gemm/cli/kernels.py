"""gemm tiles, explain, compile and export: the commands that need no GPU."""

import runpy
import traceback
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import gemm
from gemm.api.plan import plan_for
from gemm.base.sheets import whole_number
from gemm.cli.common import (
    add_arch,
    add_command,
    add_problem,
    add_shapes,
    add_sizes,
    compile_all,
    gpu_of,
    problem_of,
    show,
    table,
)
from gemm.dispatch import candidates, catalogue, choice
from gemm.dispatch.request import Request
from gemm.dispatch.shape import Shape
from gemm.fusion.tracing import dtype_name
from gemm.kernels.families import FAMILIES
from gemm.kernels.gpu import Gpu
from gemm.problem.dtypes import numpy_dtype
from gemm.problem.problem import TRANSPOSES
from gemm.problem.storage import Storage
from gemm.runtime import cache
from gemm.tuning import workloads

RUNNERS_UP = 7
LISTED_TILES, SAMPLED_TILES = 500, 10  # of a family with more than the first, the table shows about the second
DRAWN_SHAPES = 300  # that stand for all, beside the benchmark's, where no catalogue does
_SCALARS = {"float": 0.0, "int": 0, "flag": False}


def add_commands(commands: Any) -> None:
    add_command(commands, "tiles", tiles)
    parsers = {
        name: add_command(commands, name, command)
        for name, command in (("explain", explain), ("compile", compile_), ("export", export))
    }
    add_shapes(parsers["explain"], None)
    add_shapes(parsers["compile"], "all that default calls can need")
    parsers["compile"].add_argument("--simt", action="store_true", help="also the whole SIMT tile table")
    add_sizes(parsers["export"])
    for parser in parsers.values():
        add_problem(parser)
        add_arch(parser)
        for pitch in ("lda", "ldb", "ldc"):
            parser.add_argument(f"--{pitch}", type=int)
    parser = parsers["export"]
    parser.add_argument("--output", type=Path, default=Path(), metavar="FOLDER")
    parser.add_argument("--name", default="my_gemm", help="of the files and the functions")
    parser.add_argument(
        "--epilogue", metavar="FILE.py:FUNCTION", help="runs the file and takes its @gemm.elementwise function"
    )
    parser.add_argument(
        "--arg",
        action="append",
        default=[],
        metavar="TYPE",
        help="of the epilogue, in order: float, int, flag, or an array as in float32:1x4096",
    )


def tiles(options: Namespace) -> None:
    """List the tiles of every kernel family."""
    data, rows = [], []
    for family in reversed(FAMILIES.values()):
        own = [
            {"name": str(tile), "family": family.name, **asdict(tile), "threads": tile.threads}
            | {"arithmetics": family.arithmetics(tile), "needs": family.hardware}
            for tile in family.tiles()
        ]
        step = len(own) // SAMPLED_TILES if len(own) > LISTED_TILES else 1
        rows += [(x["name"], family.name, x["threads"], ", ".join(x["arithmetics"]), x["needs"]) for x in own[::step]]
        rows += [(f"... of {len(own):,}: --json lists all", family.name, "", "", "")] * (step > 1)
        data += own
    show(options, data, table(("name", "family", "threads", "arithmetics", "runs on"), rows))


def explain(options: Namespace) -> None:
    """Show which kernel a problem gets and why, with the runners-up and their predicted times."""
    gpu = gpu_of(options)
    data, texts = zip(*(_explained(storage, request, gpu) for storage, request in _problems(options)), strict=True)
    show(options, data if len(options.what) == 1 else data[0], *texts)


def _explained(storage: Storage, request: Request, gpu: Gpu) -> tuple[dict[str, Any], str]:
    plan, problem = plan_for(storage, request, gpu, None), storage.problem
    ranked = candidates.ranked(problem, gpu, choice.field(problem, gpu, request))
    others = [(config, us) for us, config in ranked if config != plan.config]
    times = {plan.config: candidates.predict(problem, plan.config, gpu)} | dict(others[:RUNNERS_UP])
    chosen, *runners_up = (
        {"kernel": str(c), "tile": str(c.tile), "split_k": c.split_k, "precision": c.precision}
        | {"predicted_microseconds": us}
        for c, us in times.items()
    )
    data = {"problem": str(problem), "gpu": gpu.name, **chosen, "reason": plan.reason}
    rows = [(config, f"{us:.1f}", "chosen" * (config == plan.config)) for config, us in times.items()]
    text = f"{plan}\n\n{table(('kernel', 'predicted us', ''), rows)}"
    return data | {"workspace_size": plan.workspace_size, "runners_up": runners_up}, text


def compile_(options: Namespace) -> None:
    """Compile the catalogue into the cache, or the given problems' kernels."""
    gpu, request = gpu_of(options), _request(options, options)
    if options.what:
        sources = [source for problem in _problems(options) for source in plan_for(*problem, gpu, None).sources]
    elif request.is_catalogued:
        sources = list(catalogue.sources(gpu))
    else:
        cases = workloads.invariant(workloads.built_in() + workloads.drawn(DRAWN_SHAPES, 0), options.batch_invariant)
        problems = [case.shape.storage.problem for case in cases]
        sources = [source for problem in problems for source in choice.choose(problem, gpu, request).program.sources]
    if options.simt:
        sources += catalogue.sources_of({(tile, "ieee"): TRANSPOSES for tile in gemm.tiles()}, gpu)
    counts = compile_all(sources, gpu)
    show(
        options,
        counts | {"arch": gpu.arch},
        f"{counts['kernels']} kernels for {gpu.arch} are in {cache.folder()}; {counts['compiled']} were compiled now",
    )


def export(options: Namespace) -> None:
    """Write a problem's kernel as a C header and source file."""
    problem, arguments = _from_options(options), tuple(map(_example, options.arg))
    path, _, function = (options.epilogue or "").rpartition(":")
    with _users_code(path):
        epilogue = runpy.run_path(path).get(function) if path else None
        if options.epilogue and epilogue is None:
            raise ValueError(f"--epilogue must be FILE.py:FUNCTION, and {options.epilogue!r} names no function")
        plan = plan_for(*problem, gpu_of(options), None, epilogue, arguments)
    paths = [str(path) for path in plan.export(options.output, options.name)]
    show(options, {"files": paths, "workspace_size": plan.workspace_size}, str(plan), f"wrote {' and '.join(paths)}")


@contextmanager
def _users_code(path: str) -> Iterator[None]:
    """Whatever that file raises, as it is run or traced, is bad input."""
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        if not (lines or isinstance(error, SyntaxError)):
            raise
        place = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"{place}: {type(error).__name__}: {' '.join(str(error).split())}") from None


def _problems(options: Namespace) -> list[tuple[Storage, Request]]:
    if len(options.what) == 3:
        options.m, options.n, options.k = map(whole_number, "MNK", options.what)
        return [_from_options(options)]
    cases = workloads.named(options.what, (options.layout,), options.precision)
    shapes = dict.fromkeys(case.shape for case in workloads.invariant(cases, options.batch_invariant))
    return [(shape.storage, _request(options, shape)) for shape in shapes]


def _request(options: Namespace, asking: Namespace | Shape) -> Request:
    return Request.of(asking.precision, options.tile, options.split_k, asking.batch_invariant)


def _from_options(options: Namespace) -> tuple[Storage, Request]:
    arguments = {name: x for name, x in problem_of(options).items() if name not in ("precision", "tile", "split_k")}
    return Storage.of(**arguments), _request(options, options)


def _example(text: str) -> Any:
    """A value with the type and the layout that the text gives."""
    if text in _SCALARS:
        return _SCALARS[text]
    dtype, _, sizes = text.partition(":")
    if not all(size.isdecimal() for size in sizes.split("x")):
        raise ValueError(
            f"--arg must be {', '.join(_SCALARS)}, or a dtype and a shape as in float32:1x4096, not {text!r}"
        )
    return np.empty([int(size) for size in sizes.split("x")], numpy_dtype(dtype_name(dtype)))
