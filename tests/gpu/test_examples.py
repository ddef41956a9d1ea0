"""Each example checks its own result."""

import runpy

import pytest
from support import ROOT, optional

optional("torch")


@pytest.mark.parametrize(
    "name", sorted(path.name for path in (ROOT / "examples").glob("*.py") if path.stem != "stopwatch")
)
def test_example(name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(ROOT / "examples" / name)
    assert "ms, gemm" in capsys.readouterr().out
