"""gemm tiles, explain, compile and export: the commands that need no GPU."""

import runpy
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import gemm
from gemm import dispatch
from gemm.cli.common import add_arch, add_command, add_problem, compile_all, gpu_of, problem_of, show, table
from gemm.dispatch import Request
from gemm.families import Config
from gemm.fusion.lowering import numpy_dtype
from gemm.fusion.tracing import dtype_name
from gemm.planning import plan_for
from gemm.problem import LAYOUTS
from gemm.runtime import cache
from gemm.shape import Shape
from gemm.storage import Storage
from gemm.tuning import workloads

RUNNERS_UP = 7
DRAWN_SHAPES = 300  # whose kernels `gemm compile` adds to the benchmark's
_SCALARS = {"float": 0.0, "int": 0, "flag": False}


def add_commands(commands: Any) -> None:
    add_command(commands, "tiles", tiles)
    parsers = {
        name: add_command(commands, name, command)
        for name, command in (("explain", explain), ("compile", compile_), ("export", export))
    }
    for name, parser in parsers.items():
        add_problem(parser, optional=name == "compile")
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
    """List the SIMT tile table."""
    rows = [
        (t, "{}x{}x{}".format(*t.threadblock), "{}x{}x{}".format(*t.warp), t.stages, t.threads) for t in gemm.tiles()
    ]
    data = [{"name": str(tile), **asdict(tile), "threads": tile.threads} for tile in gemm.tiles()]
    show(options, data, table(("name", "threadblock", "warp", "stages", "threads"), rows))


def explain(options: Namespace) -> None:
    """Show which kernel a problem gets and why, with the runners-up and their predicted times."""
    plan, gpu = _unloaded_plan(options), gpu_of(options)
    problem = plan.storage.problem
    ranked = dispatch.ranked(problem, gpu, Request.of(options.precision, options.tile, options.split_k))
    shown = [plan.config, *[config for _, config in ranked if config != plan.config][:RUNNERS_UP]]
    times = {config: dispatch.predict(problem, config, gpu) for config in shown}
    configs = [
        {"tile": str(c.tile), "split_k": c.split_k, "precision": c.precision, "predicted_microseconds": us}
        for c, us in times.items()
    ]
    data = {
        "problem": str(problem),
        "gpu": gpu.name,
        **configs[0],
        "reason": plan.reason,
        "workspace_size": plan.workspace_size,
    }
    rows = [(config, f"{us:.1f}", "chosen" * (config == plan.config)) for config, us in times.items()]
    show(options, data | {"runners_up": configs[1:]}, str(plan), table(("kernel", "predicted us", ""), rows))


def compile_(options: Namespace) -> None:
    """Compile a problem's kernel into the cache; with no sizes, the tile table and the kernels of common shapes."""
    gpu = gpu_of(options)
    if options.m is not None:
        sources = [_unloaded_plan(options).program.source]
    else:
        request = Request.of(options.precision, options.tile, options.split_k)
        table_ = [tile for tile in gemm.tiles() if request.tile in (None, tile)]
        jobs = [
            (Shape(64, 64, 64, layout=layout).storage.problem, Config(tile, 1, "ieee"))
            for tile in table_
            for layout in LAYOUTS
        ]
        problems = [case.shape.storage.problem for case in (*workloads.built_in(), *workloads.drawn(DRAWN_SHAPES, 0))]
        jobs += [(problem, dispatch.choose(problem, gpu, request).config) for problem in problems]
        sources = [dispatch.program(problem, config, gpu).source for problem, config in jobs]
    counts = compile_all(sources, gpu)
    show(
        options,
        counts | {"arch": gpu.arch},
        f"{counts['kernels']} kernels for {gpu.arch} are in {cache.folder()}; {counts['compiled']} were compiled now",
    )


def export(options: Namespace) -> None:
    """Write a problem's kernel as a C header and source file."""
    epilogue = None
    if options.epilogue:
        path, _, name = options.epilogue.rpartition(":")
        if not path or (epilogue := runpy.run_path(path).get(name)) is None:
            raise ValueError(f"--epilogue must be FILE.py:FUNCTION, and {options.epilogue!r} names no function")
    plan = _unloaded_plan(options, epilogue=epilogue, epilogue_args=tuple(map(_example, options.arg)))
    paths = [str(path) for path in plan.export(options.output, options.name)]
    show(options, {"files": paths, "workspace_size": plan.workspace_size}, str(plan), f"wrote {' and '.join(paths)}")


def _unloaded_plan(options: Namespace, **more: Any) -> gemm.Plan:
    arguments = problem_of(options)
    request = Request.of(*(arguments.pop(name) for name in Request._fields))
    return plan_for(Storage.of(**arguments), request, gpu_of(options), None, **more)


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
