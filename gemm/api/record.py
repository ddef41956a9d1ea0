"""gemm.record: notes the shapes that a program multiplies."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from gemm.base import files, memo, sheets
from gemm.dispatch import choice
from gemm.dispatch.shape import COLUMNS, Shape
from gemm.problem.problem import Problem

HEADER = ",".join(COLUMNS)
FIRST_HEADER = HEADER.removesuffix(",batch_invariant")  # 0.1.0's; such a file gains the column


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Adds each new shape that `matmul` or `plan` meets to a file for `gemm tune`, as soon as it is met."""
    path = Path(path)
    text = files.read_text(path) if path.exists() else ""
    lines = text.splitlines()
    if lines and lines[0] == FIRST_HEADER:
        lines = [HEADER, *(f"{line}," for line in lines[1:])]
        files.write_text(path, text := "\n".join(lines) + "\n")
    if lines and lines[0] != HEADER:
        raise ValueError(f"{path} exists and was not written by gemm.record: name another file")
    with path.open("a", encoding="utf-8", buffering=1) as file:
        file.write(HEADER + "\n" if not lines else "" if text.endswith("\n") else "\n")
        recorder = _Recorder(file, set(lines[1:]))
        choice.observers.append(recorder.note)
        memo.forget()  # calls on the short path would pass unseen
        try:
            yield
        finally:
            choice.observers.remove(recorder.note)
            recorder.stop()


class _Recorder:
    def __init__(self, file: TextIO, lines: set[str]) -> None:
        self._file, self._lines, self._lock, self._stopped = file, lines, threading.Lock(), False

    def note(self, problem: Problem, precision: str) -> None:
        if not problem.flops:
            return
        line = ",".join(str(cell or "") for cell in Shape.of(problem, precision).columns.values())
        with self._lock:
            if self._stopped or line in self._lines:
                return
            if len(self._lines) < sheets.MAX_ROWS and self._file.tell() + len(line) < files.MAX_BYTES:
                self._lines.add(line)
                self._file.write(line + "\n")
            else:
                self._stopped = True
                warnings.warn(f"{self._file.name} has as many shapes as can be read: recording stops", stacklevel=2)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
