"""An array as the library sees it."""

from typing import NamedTuple

from gemm.problem.layout import Layout


class View(NamedTuple):
    pointer: int
    layout: Layout
    device: int | None = None  # None: on the host
    stream: int | None = None  # where its pending writes are, if anywhere
    owner: object = None  # what keeps its memory alive
    writable: bool = True
