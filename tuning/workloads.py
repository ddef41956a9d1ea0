"""Shapes to tune and to time: from a file, built in, or drawn at random by class."""

import os
import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import exp, isqrt, log
from typing import NamedTuple

from gemm import configs
from gemm.base.sheets import read_sheet, whole_number
from gemm.dispatch.request import Request
from gemm.dispatch.shape import Shape
from gemm.errors import integer
from gemm.problem.problem import MAX_SIZE, TRANSPOSES, round_up

CLASSES = ("large", "medium", "skinny", "deep", "thin", "batched")
MAX_FLOATS = 2**27  # in the three arrays of a drawn shape

_NUMBERS = ("m", "n", "k", "batch", "lda", "ldb", "ldc")
_TRANSPOSED = "(is)?t(rans(posed?)?)?{0}|{0}(is)?t(rans(posed?)?)?|op{0}"
_SPELLINGS = {name: name for name in (*_NUMBERS, "layout", "precision", "shared", "class")} | {
    "batch": "b|batch(es|size|count)?|(n|num)batch(es)?",
    "batch_invariant": "(batch)?invarian(t|ce)",
    "trans_a": _TRANSPOSED.format("a"),
    "trans_b": _TRANSPOSED.format("b"),
}
_SUSPECT = ".*(batch|transp|layout|stride).*|trans[ab].*|[ab]order|order[ab]|ld."  # titles that would change a shape
_FLAGS = dict.fromkeys(("t", "true", "yes", "1"), "T") | dict.fromkeys(("n", "false", "no", "0"), "N")


class Case(NamedTuple):
    shape: Shape
    group: str = ""
    offset: int = 0  # elements from an aligned address to each array


def read_cases(
    path: str | os.PathLike[str], layouts: tuple[str, ...] = ("NN",), precision: str = "float32"
) -> list[Case]:
    """`layouts` and `precision` serve the rows that name none."""

    def parse(row: dict[str, str]) -> list[Case]:
        numbers = {name: whole_number(name, row[name]) for name in _NUMBERS if name in row}
        words = {
            "precision": Request.of(row.get("precision", precision).lower()).precision,
            "shared": row.get("shared", "").lower(),
            "batch_invariant": _flag("batch_invariant", row.get("batch_invariant", "no")) == "T",
        }
        shapes = [Shape(**numbers, **words, transposes=layout) for layout in _layouts(row) or layouts]  # type: ignore[arg-type]
        if not all(shape.storage.problem.flops for shape in shapes):
            raise ValueError("every size must be at least 1")
        return [Case(shape, row.get("class", "").lower()) for shape in shapes]

    return [case for cases in read_sheet(path, ("m", "n", "k"), _SPELLINGS, parse, _SUSPECT) for case in cases]


def _layouts(row: dict[str, str]) -> tuple[str, ...]:
    named = (row["layout"].upper(),) if "layout" in row else ()
    if not row.keys() & {"trans_a", "trans_b"}:
        return named
    letters = zip(("trans_a", "trans_b"), row.get("layout", "nn").ljust(2, "n"), strict=False)
    flagged = ("".join(_flag(name, row.get(name, letter)) for name, letter in letters),)
    if named and named != flagged:
        raise ValueError(f"layout is {named[0][:40]!r}, but trans_a and trans_b say {flagged[0]}")
    return flagged


def _flag(name: str, cell: str) -> str:
    if cell.lower() not in _FLAGS:
        raise ValueError(f"{name} is {cell[:40]!r}, not true or false")
    return _FLAGS[cell.lower()]


def invariant(cases: list[Case], wanted: bool) -> list[Case]:
    """If `wanted`, every case becomes batch-invariant."""
    return [case._replace(shape=replace(case.shape, batch_invariant=True)) for case in cases] if wanted else cases


def built_in(layouts: tuple[str, ...] = TRANSPOSES, precision: str = "float32") -> list[Case]:
    return read_cases(configs.FOLDER / "shapes.csv", layouts, precision)


def named(words: Sequence[str], layouts: tuple[str, ...], precision: str, batch: int = 1) -> list[Case]:
    """What a command line names: nothing for the built-in shapes, a file, or M N K."""
    if len(words) == 3:
        m, n, k = (
            integer(name, whole_number(name, word), 1, MAX_SIZE) for name, word in zip("MNK", words, strict=True)
        )
        return [Case(Shape(m, n, k, integer("batch", batch, 1, MAX_SIZE), layout, precision)) for layout in layouts]
    if len(words) > 1:
        raise ValueError(f"give M N K, one shapes file or nothing, not {' '.join(words)!r}")
    return read_cases(words[0], layouts, precision) if words else built_in(layouts, precision)


def drawn(count: int, seed: int, precision: str = "float32") -> list[Case]:
    """The classes in turn. Half have sizes rounded to multiples of 8 or 64, and a quarter are misaligned views."""
    rng = random.Random(seed)
    groups = (CLASSES[i % len(CLASSES)] for i in range(count))
    return [_varied(rng, group, _sizes(rng, group), precision) for group in groups]


def assorted(count: int, seed: int, most: int = 2**24) -> list[Case]:
    """Of no class: every size is drawn by itself, from 1 up. The arrays have at most that many floats in all."""
    rng = random.Random(seed)
    cases: list[Case] = []
    limits = (32, 4 * isqrt(most), 4 * isqrt(most), min(most, MAX_SIZE) // 4)
    while len(cases) < count:
        m, n, k = (_between(rng, 1, rng.choice(limits)) for _ in range(3))
        batch = _between(rng, 2, most >> 8) if rng.random() < 0.35 else 1
        if batch * (m * k + k * n + m * n) <= most:
            cases.append(_varied(rng, "", (batch, m, n, k), "float32"))
    return cases


def _varied(rng: random.Random, group: str, sizes: tuple[int, int, int, int], precision: str) -> Case:
    batch, m, n, k = sizes
    if rng.random() < 0.5:
        m, n, k = (size if size < 8 else round_up(size, 8 if size < 256 else 64) for size in (m, n, k))
    shape = Shape(m, n, k, batch, rng.choice(TRANSPOSES), precision)
    if offset := rng.choice((1, 2, 3)) * (rng.random() < 0.25):
        lda, ldb, ldc = (x.shape[-1] + offset for x in shape.storage.stored.values())
        shape = replace(shape, lda=lda, ldb=ldb, ldc=ldc)
    return Case(shape, group, offset)


def _between(rng: random.Random, low: int, high: int) -> int:
    return round(exp(rng.uniform(log(low), log(high))))


def _sizes(rng: random.Random, group: str) -> tuple[int, int, int, int]:
    between = partial(_between, rng)
    while True:
        batch = 1
        if group == "large":
            m, n, k = between(1024, 8192), between(1024, 8192), between(768, 8192)
        elif group == "medium":
            m, n, k = (between(96, 2048) for _ in range(3))
        elif group == "skinny":
            m, n, k = between(1, 256), between(256, 16384), between(1024, 16384)
        elif group == "deep":
            m, n, k = between(4, 768), between(4, 768), between(16384, 2**20)
        elif group == "thin":
            m, n, k = between(4096, 2**22), between(2, 8192), between(4, 128)
        else:
            side = between(2, 256)
            m, n, k = (side if rng.random() < 0.5 else between(max(side // 3, 1), 3 * side) for _ in range(3))
            batch = max(between(2**21, 2**26) // (m * k + k * n + m * n), 2)
        if batch * (m * k + k * n + m * n) <= MAX_FLOATS:
            return (batch, m, n, k) if rng.random() < 0.5 else (batch, n, m, k)
