"""gemm.record: notes the shapes that a program multiplies."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, fields
from pathlib import Path
from typing import TextIO

from gemm import memo
from gemm.files import read_text
from gemm.problem import Problem
from gemm.shape import Shape

HEADER = ",".join(field.name for field in fields(Shape))

_open: dict[TextIO, set[str]] = {}  # each file, and the lines in it
_lock = threading.Lock()


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Adds each new shape that `matmul` or `plan` meets to a file for `gemm tune`, as soon as it is met."""
    path = Path(path)
    text = read_text(path) if path.exists() else ""
    lines = text.splitlines()
    if lines and lines[0] != HEADER:
        raise ValueError(f"{path} exists and was not written by gemm.record: name another file")
    with path.open("a", encoding="utf-8", buffering=1) as file:
        file.write(HEADER + "\n" if not lines else "" if text.endswith("\n") else "\n")
        with _lock:
            _open[file] = set(lines)
        memo.forget()  # calls on the short path would pass unseen
        try:
            yield
        finally:
            with _lock:
                del _open[file]


def note(problem: Problem, precision: str) -> None:
    if _open and problem.flops:
        line = ",".join("" if value is None else str(value) for value in astuple(Shape.of(problem, precision)))
        with _lock:
            for file, lines in _open.items():
                if line not in lines:
                    lines.add(line)
                    file.write(line + "\n")
