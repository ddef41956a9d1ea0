"""Reads the small tables that users write or save from a spreadsheet: shapes and tiles."""

import csv
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

from gemm.files import read_text

MAX_ROWS = 100_000
HEADER_WITHIN = 50  # lines

Row = TypeVar("Row")


def read_sheet(
    path: str | os.PathLike[str], required: Collection[str], parse: Callable[[dict[str, str]], Row]
) -> list[Row]:
    """Parses each row under the header, given as its non-empty cells by lower-case column name.

    Lines above the header, blank rows, comments and totals are passed over. Errors name the file and the line.
    """
    path = Path(path)
    lines = read_text(path).splitlines()
    start, separator, names = _header(path, lines, required)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if not any(cells) or cells[0].startswith("#") or _names(cells) == names or _names(cells)[0] == "total":
                continue
            if any(cells[len(names) :]):
                raise ValueError(f"it has {len(cells)} cells, and the header has {len(names)}")
            row = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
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


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in cells]


def _header(path: Path, lines: list[str], required: Collection[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        for separator in ",;\t| ":
            names = _names(next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []))
            # With spaces as the separator, a title could pass for a header, unless it starts like one.
            if set(required) <= set(names) and (separator != " " or names[0] in (*required, "batch")):
                if twice := [name for name in names if name and names.count(name) > 1]:
                    raise ValueError(f"{path}, line {number}: the column {twice[0]} appears twice")
                return number, separator, names
    raise ValueError(f"{path} has no header line with the columns {', '.join(required)}")
