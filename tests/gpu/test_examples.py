"""Each example and benchmark program checks its own result."""

import json
import runpy

import pytest
from support import ROOT, optional

from gemm.cli import main

optional("torch")


@pytest.mark.parametrize(
    "name", sorted(path.name for path in (ROOT / "examples").glob("*.py") if path.stem != "stopwatch")
)
def test_example(name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / "examples" / name))  # it becomes __file__, which `inspect` takes only as text
    assert "ms, gemm" in capsys.readouterr().out


def test_bench_runs_a_program_in_new_processes_from_either_cache(capsys):
    assert main(["bench", "--programs", "batches", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["programs"]
    assert (row["program"], row["passed"]) == ("batches", True)
    assert row["speedup"] == row["pytorch_later_seconds"] / row["later_seconds"]
