"""The `gemm` command. Each module adds its own subcommands."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import gemm
from gemm.cli import bench, check, kernels, run, tune

BAD_INPUT, INTERRUPTED = 2, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"{self.prog}: {message}\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="gemm", description=gemm.__doc__)
    top.add_argument("--version", action="version", version=gemm.__version__)
    commands = top.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (run, check, kernels, bench, tune):
        module.add_commands(commands)
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"gemm: {message}", file=sys.stderr)
            for path in options.tiles:
                gemm.load_tiles(path)
            return int(options.command(options) or 0)
    except (ValueError, TypeError, OSError, MemoryError, gemm.NoGpuError, gemm.CompileError) as error:
        print(f"gemm: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
