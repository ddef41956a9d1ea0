import json
import re
import runpy
import sys

import pytest
from support import ROOT

import gemm
from gemm.cli import main
from gemm.dispatch import tuned
from gemm.tuning import plots


def output_of(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def refusal(arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gemm", *arguments])
    with pytest.raises(SystemExit, match="2"):
        runpy.run_module("gemm", run_name="__main__")
    printed = capsys.readouterr()
    assert (printed.err.count("\n"), printed.out) == (1, "")
    return printed.err


def test_tiles_lists_the_table_first_and_every_family_by_names_that_work(capsys):
    rows = output_of(capsys, "tiles")
    assert [row["name"] for row in rows[: len(gemm.tiles())]] == list(map(str, gemm.tiles()))
    assert {row["family"] for row in rows} == {"simt", "small", "mma", "tensor"}
    assert all(str(gemm.plan(64, 64, 64, tile=row["name"], arch="sm_90").tile) == row["name"] for row in rows[::9])


def test_explain_gives_the_plans_choice_and_slower_runners_up(capsys):
    facts = output_of(capsys, "explain", 64, 4096, 4096, "--layout", "nt", "--arch", "sm_90")
    assert facts["tile"] == str(gemm.plan(64, 4096, 4096, trans_b=True, arch="sm_90").tile)
    assert min(row["predicted_microseconds"] for row in facts["runners_up"]) >= facts["predicted_microseconds"]


def test_run_without_a_gpu_says_so_and_gives_no_time(capsys, no_gpu, real_compiler):
    assert main(["run", "70", "50", "30"]) == 0
    printed = capsys.readouterr()
    assert "no NVIDIA GPU" in printed.err
    assert "sm_90a" in printed.out
    assert "not checked" in printed.out
    assert not {"TFLOP/s", "passed"} & set(printed.out.split())


def test_a_dry_run_lists_and_compiles_a_shard(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMM_CACHE_DIR", str(tmp_path / "cache"))
    (path := tmp_path / "shapes.csv").write_text("batch,m,n,k\n1,9,9,9\n100000,3,3,3\n1,8,8,8\n")
    facts = output_of(capsys, "tune", path, "--dry-run", "--shard", "2/2", "--arch", "sm_90")
    assert list(facts["candidates"]) == ["100000 of 3x3x3 NN"]
    assert facts["compiled"] == len(list((tmp_path / "cache").iterdir())) > 0


def test_merge_reports_and_the_picture_is_drawn(capsys, tmp_path):
    entries = output_of(capsys, "merge", ROOT / "tests/data/tuning-format-1.json", "--output", tmp_path / "t.json")[
        "entries"
    ]
    assert entries == list(tuned.read(tmp_path / "t.json").entries.values())
    plots.tiles_by_shape(
        [entry | {"by_tile": {entry["tile"]: 2.0, "$x^": 3.0}} for entry in entries], tmp_path / "t.png"
    )
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "run 1 2",
        "run 1 2 x",
        "run 0 2 2",
        "explain -1 2 2",
        "explain 1 2 2 --tile x",
        "compile 4",
        "tune nowhere.csv",
        "tune 1 2",
        "tune --shard 0/2",
        "tune --budget 0",
        "bench --random 0",
        "export 1 1 1 --name a-b",
        "export 1 1 1 --arg x",
    ],
)
def test_bad_input_is_one_line_and_status_2(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    refusal(arguments.split(), monkeypatch, capsys)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("def f(x:", "SyntaxError"),
        ("import gemm\nimport nothing_like_it", "line 2: ModuleNotFoundError"),
        ("raise SystemExit(0)", "line 1: SystemExit"),
        ("import gemm\n\nf = gemm.elementwise(lambda x: x + y)", "line 3: NameError"),
        ("f = abs", "gemm.elementwise"),
        ("g = 1", "names no function"),
    ],
)
def test_a_faulty_epilogue_file_is_one_line_and_status_2(code, words, tmp_path, monkeypatch, capsys):
    (tmp_path / "f.py").write_text(code)
    assert words in refusal(["export", "8", "8", "8", "--epilogue", f"{tmp_path}/f.py:f"], monkeypatch, capsys)


def test_compile_and_explain_take_a_shapes_file(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMM_CACHE_DIR", str(tmp_path / "cache"))
    (path := tmp_path / "shapes.csv").write_text("batch,m,n,k,layout\n1,9,9,9,\n100000,3,3,3,NT\n")
    assert output_of(capsys, "explain", path) == [
        output_of(capsys, "explain", 9, 9, 9),
        output_of(capsys, "explain", 3, 3, 3, "--batch", 100000, "--layout", "NT"),
    ]
    assert output_of(capsys, "compile", path)["compiled"] == 3  # two products, and finish
    assert output_of(capsys, "compile", 9, 9, 9)["compiled"] == 0


def test_every_kernel_that_explain_prints_can_be_named(capsys):
    assert main(["explain", "2048", "1536", "8192", "--arch", "sm_90"]) == 0
    names = re.findall(r"^ *(\w+ \(.*\))", capsys.readouterr().out, re.M)
    assert len(names) == 8
    assert any("or bf16x6" in name for name in names)
    assert [str(gemm.plan(2048, 1536, 8192, tile=name, arch="sm_90").config) for name in names] == names
    with pytest.raises(ValueError, match="conflicts with precision"):
        gemm.plan(2048, 1536, 8192, tile=names[0], precision="ieee", arch="sm_90")
