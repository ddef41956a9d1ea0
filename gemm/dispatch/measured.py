"""What was measured on the user's own GPU model, kept beside its tuning file: its tensor rate, and cost weights."""

import json
from collections.abc import Mapping
from math import inf
from pathlib import Path

from gemm.base import memo
from gemm.base.files import read_text, write_text
from gemm.dispatch import tuned

FORMAT = 1


def path_of(gpu: str, kind: str) -> Path:
    return tuned.model_path(gpu).with_suffix(f".{kind}.json")


def read(gpu: str, kind: str) -> dict[str, float]:
    """Positive numbers by name. There are none without a file, and a damaged one is skipped with a warning."""
    path = path_of(gpu, kind)
    try:
        content = json.loads(read_text(path))
        if content["format"] > FORMAT:
            raise ValueError("a later release wrote it")
        if not all(type(value) in (int, float) and 0 < value < inf for value in content["values"].values()):
            raise ValueError("a value is not a positive number")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        tuned.skip(str(path), f"it cannot be read ({error})")
        return {}
    return dict(content["values"])


def write(gpu: str, kind: str, values: Mapping[str, float]) -> Path:
    path = path_of(gpu, kind)
    write_text(path, json.dumps({"format": FORMAT, "gpu": gpu, "values": values}, indent=0) + "\n")
    memo.forget()
    return path
