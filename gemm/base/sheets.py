"""Reads the small tables that users write or save from a spreadsheet: shapes and tiles."""

import csv
import os
import re
import warnings
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TypeVar

from gemm.base.files import read_text

MAX_ROWS = 100_000
HEADER_WITHIN = 50  # lines

Row = TypeVar("Row")


def read_sheet(
    path: str | os.PathLike[str],
    required: Collection[str],
    spellings: Mapping[str, str],
    parse: Callable[[dict[str, str]], Row],
    suspect: str | None = None,
) -> list[Row]:
    """Parses each row under the header, given as its non-empty cells by column.

    `spellings` has, for each column that is read, a pattern for its title in lower-case letters and digits. A title
    that matches the pattern `suspect` instead gets a warning. Lines above the header, blank rows, comments and totals
    are passed over. Errors name the file and the line.
    """
    path = Path(path)
    lines = read_text(path).splitlines()
    start, separator, titles = _header(path, lines, required, spellings)
    columns = [_column(title, spellings) for title in titles]
    for title, column in zip(titles, columns, strict=True):
        if column and columns.count(column) > 1:
            raise ValueError(f"{path}, line {start}: the column {column} appears twice")
        if not column and suspect and re.fullmatch(suspect, _plain(title)):
            warnings.warn(
                f"{path}: the column {title!r} is not read; the columns are {', '.join(spellings)}", stacklevel=2
            )
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    header = list(map(_plain, titles))
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            row = {column: cell for column, cell in zip(columns, cells, strict=False) if column and cell}
            if not any(cells) or _plain(cells[0]) == "total" or list(map(_plain, cells)) == header:
                continue
            if cells[0].startswith("#") and not _is_labelled(columns[0], row, required):
                continue
            if any(cells[len(titles) :]):
                raise ValueError(f"it has {len(cells)} cells, and the header has {len(titles)}")
            if missing := [name for name in required if name not in row]:
                raise ValueError(f"it has no value for {', '.join(missing)}")
            if len(rows) == MAX_ROWS:
                raise ValueError(f"a file may have at most {MAX_ROWS:,} rows")
            rows.append(parse(row))
    except (ValueError, TypeError, csv.Error) as error:
        raise ValueError(f"{path}, line {start + reader.line_num}: {error}") from None
    if not rows:
        raise ValueError(f"{path} has no rows under its header")
    return rows


def whole_number(name: str, cell: str) -> int:
    """Accepts 4096, 4096.0, 4,096 and 4.096E+03. Refuses 4,000 and 4.000, which some read as 4."""
    if re.fullmatch(r"\d{1,3}[.,]000", cell):
        raise ValueError(f"{name} is {cell!r}, which is ambiguous: write it without a separator")
    if match := re.fullmatch(r"\+?(\d{1,18}|\d{1,3}(?:[,.'\s]\d{3}){1,5})(?:[.,]0{1,2})?", cell):
        return int(re.sub(r"\D", "", match[1]))
    match = re.fullmatch(r"(\d)(?:[.,](\d+))?[eE]\+?(\d\d?)", cell)
    if match and len(match[2] or "") in (0, int(match[3])):  # otherwise the spreadsheet may have rounded it
        return int(match[1] + (match[2] or "0" * int(match[3])))
    raise ValueError(f"{name} is {cell[:40]!r}, not a whole number written in full")


def _is_labelled(first: str | None, row: Mapping[str, str], required: Collection[str]) -> bool:
    """Whether a row that starts with # is data, as in "#1 qkv,512,512,512": a label, and numbers where they are due."""
    return first in (None, "class") and any(row.get(name, "")[:1].isdigit() for name in required)


def _plain(title: str) -> str:
    return re.sub(r"[\s_.-]+", "", title.lower())


def _column(title: str, spellings: Mapping[str, str]) -> str | None:
    return next((column for column, pattern in spellings.items() if re.fullmatch(pattern, _plain(title))), None)


def _header(
    path: Path, lines: list[str], required: Collection[str], spellings: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        for separator in ",;\t| ":
            titles = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
            columns = [_column(title, spellings) for title in titles]
            # With spaces as the separator, a title line could pass for a header, unless it starts like one.
            if set(required) <= set(columns) and (separator != " " or columns[0] in (*required, "batch")):
                return number, separator, titles
    raise ValueError(f"{path} has no header line with the columns {', '.join(required)}")
