"""Tuning files: the format, safe updates, and the look-up that dispatch makes. docs/tuning.md describes the format."""

import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gemm.base import memo
from gemm.base.files import read_text, user_folder, write_text
from gemm.dispatch.shape import Shape
from gemm.errors import flag

FORMAT = 1
SEARCHES = ("partial", "pruned", "exhaustive")  # in order of thoroughness

Entry = dict[str, Any]  # as in the file, so that fields from later releases survive an update


class TuningWarning(UserWarning):
    """A tuning file or one of its entries was skipped."""


class Table(NamedTuple):
    path: Path
    gpu: str
    entries: dict[Shape, Entry]
    unread: list[Any]  # entries that name no shape; kept as they are


_loaded: list[Table] = []
_defaults: dict[tuple[str, str | None], Table | None] = {}


def default_path(gpu: str) -> Path:
    if chosen := os.environ.get("GEMM_TUNING_FILE"):
        return Path(chosen).expanduser()
    return model_path(gpu)


def model_path(gpu: str) -> Path:
    return user_folder("XDG_DATA_HOME", "~/.local/share") / f"{re.sub(r'[^a-z0-9]+', '-', gpu.lower()).strip('-')}.json"


def load_tuning(path: str | os.PathLike[str]) -> None:
    """Makes `matmul` and `plan` use a tuning file's entries, ahead of those loaded before."""
    use(read(Path(path)))


def use(table: Table) -> None:
    _loaded[:] = [table, *(other for other in _loaded if other.path != table.path)]
    memo.forget()


def tables(gpu: str) -> list[Table]:
    """Those in use, the one that takes precedence first."""
    key = gpu, os.environ.get("GEMM_TUNING_FILE")
    if key not in _defaults:
        _defaults[key] = _default_table(gpu)
    return [*_loaded, default] if (default := _defaults[key]) else _loaded


def entries_for(shape: Shape, gpu: str, among: Iterable[Table]) -> Iterator[tuple[Entry, Path]]:
    for table in among:
        if shape in table.entries:
            if table.gpu == gpu:
                yield table.entries[shape], table.path
            else:
                skip(f"the entry for {shape} in {table.path}", f"it was tuned on {table.gpu}, and this is {gpu}")


def skip(what: str, reason: object) -> None:
    warnings.warn(f"skipping {what}: {reason}", TuningWarning, stacklevel=2)


def read(path: Path) -> Table:
    try:
        content = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    kinds = {"format": int, "gpu": str, "entries": list}
    if isinstance(content, dict) and isinstance(content.get("format"), int) and content["format"] > FORMAT:
        raise ValueError(f"{path} has format {content['format']}, and this release reads up to {FORMAT}: upgrade gemm")
    if not isinstance(content, dict) or not all(isinstance(content.get(name), kind) for name, kind in kinds.items()):
        raise ValueError(f"{path} is not a tuning file: it needs the fields {', '.join(kinds)}")
    table = Table(path.resolve(), content["gpu"], {}, [])
    for number, entry in enumerate(content["entries"], 1):
        try:
            table.entries[shape_of(entry)] = entry
        except (TypeError, ValueError) as error:
            skip(f"entry {number} of {path}", error)
            table.unread.append(entry)
    return table


def read_for(path: Path, gpu: str) -> Table:
    """The table to add to: empty if there is no file yet, and an error if the file is damaged or another GPU's."""
    table = read(path) if path.exists() else Table(path.resolve(), gpu, {}, [])
    if table.gpu != gpu:
        raise ValueError(f"{path} holds results for {table.gpu}, not {gpu}: name another file")
    return table


def update(path: Path, gpu: str, entries: Iterable[Entry] = (), overruling: Iterable[Entry] = ()) -> Table:
    """Adds entries to the file. One from a more thorough search of the same shape stays, unless overruled."""
    from filelock import FileLock

    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        table = read_for(path, gpu)
        for entry in entries:
            if supersedes(entry, table.entries.get(shape := shape_of(entry))):
                table.entries[shape] = entry
        table.entries.update((shape_of(entry), entry) for entry in overruling)
        lines = ",\n".join(f"  {json.dumps(entry)}" for entry in (*table.entries.values(), *table.unread))
        write_text(path, f'{{"format": {FORMAT}, "gpu": {json.dumps(gpu)}, "entries": [\n{lines}\n]}}\n')
    return table


def supersedes(entry: Entry, old: Entry | None) -> bool:
    return old is None or thoroughness(entry) >= thoroughness(old)


def thoroughness(entry: Entry) -> int:
    return SEARCHES.index(entry["search"]) if entry.get("search") in SEARCHES else 0


def shape_of(entry: Any) -> Shape:
    if not isinstance(entry, dict) or not entry.keys() >= {"m", "n", "k"}:
        raise ValueError("it does not give m, n and k")
    shape = Shape.from_columns(
        entry | {"batch_invariant": flag("batch_invariant", entry.get("batch_invariant", False))}
    )
    hash(shape)
    return shape


def _default_table(gpu: str) -> Table | None:
    try:
        return read(path) if (path := default_path(gpu)).exists() else None
    except (OSError, ValueError) as error:
        skip("the tuning file", error)
        return None
