import json

import pytest
from support import ROOT, python

import gemm
from gemm import tuned
from gemm.cli import main
from gemm.tuning import plots


def output_of(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_tiles_lists_the_table(capsys):
    assert [row["name"] for row in output_of(capsys, "tiles")] == list(map(str, gemm.tiles()))


def test_explain_gives_the_plans_choice_and_slower_runners_up(capsys):
    facts = output_of(capsys, "explain", 64, 4096, 4096, "--layout", "nt", "--arch", "sm_90")
    assert facts["tile"] == str(gemm.plan(64, 4096, 4096, trans_b=True, arch="sm_90").tile)
    assert min(row["predicted_microseconds"] for row in facts["runners_up"]) >= facts["predicted_microseconds"]


def test_run_checks_its_result(capsys):
    facts = output_of(capsys, "run", 70, 50, 30, "--layout", "TN", "--batch", 2)
    assert facts["passed"]
    assert 0 < facts["error"] < 1e-6


def test_run_without_a_gpu_says_so_and_gives_no_time(capsys, no_gpu, real_compiler):
    assert main(["run", "70", "50", "30"]) == 0
    printed = capsys.readouterr()
    assert "no NVIDIA GPU" in printed.err
    assert "sm_90a" in printed.out
    assert "TFLOP" not in printed.out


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
def test_bad_input_is_one_line_and_status_2(arguments, tmp_path):
    done = python(
        "import runpy; runpy.run_module('gemm', run_name='__main__')", *arguments.split(), check=False, cwd=tmp_path
    )
    assert (done.returncode, done.stderr.count("\n"), done.stdout) == (2, 1, "")
