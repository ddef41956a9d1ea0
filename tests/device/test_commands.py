"""The commands that time and check: run, bench and calibrate."""

import json

import pytest
from cuda.bindings import driver
from tensors import torch

from gemm.base import memo
from gemm.cli import main
from gemm.dispatch import cost
from gemm.dispatch.shape import Shape
from gemm.runtime import executable
from gemm.tuning import bench, fused_bench, host_bench, workloads


def output_of(capsys, arguments, status=0):
    assert main([*arguments.split(), "--json"]) == status
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("command", ["run 70 50 30 --layout TN --batch 2", "bench 70 50 30 --layout TN"])
def test_one_wrong_element_is_status_1(command, monkeypatch, capsys):
    run = executable.Executable._run

    def faulty(self, a, b, c, out, extras, workspace, alpha, beta, stream):
        run(self, a, b, c, out, extras, workspace, alpha, beta, stream)
        driver.cuMemsetD32Async(out + 4 * 777, 0x3F800000, 1, stream)

    assert '"passed": true' in json.dumps(output_of(capsys, command))
    monkeypatch.setattr(executable.Executable, "_run", faulty)
    memo.forget()
    assert '"passed": false' in json.dumps(output_of(capsys, command, status=1))


@pytest.mark.parametrize(
    "arguments", ["--random 2 --seed 5 --class medium", "64 64 300 --packed --data relu --layout TN"]
)
def test_bench_times_and_checks_both_sides(arguments, capsys, tmp_path):
    assert main(["bench", *arguments.split(), "--json", "--no-triton", "--plot", str(tmp_path / "p.png")]) == 0
    (case,) = json.loads(capsys.readouterr().out)["cases"]
    assert case["speedup"] == case["cublas_us"] / case["gemm_us"]
    assert 0 < case["gemm_error"] < 1e-6
    assert (tmp_path / "p.png").exists()


def test_bench_measures_error_against_depth(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(bench, "DEPTHS", (64, 256))
    rows = output_of(capsys, f"bench --accuracy --plot {tmp_path}/p.png")["errors"]
    assert len({(row["data"], row["k"]) for row in rows}) == 10
    assert all(0 < row["gemm"] < 1e-6 for row in rows)
    assert (tmp_path / "p.png").exists()


@pytest.mark.parametrize(("mode", "call"), [("--host", "plan.run"), ("--fused", "five operators, broadcast")])
def test_bench_times_each_call_beside_its_peer(mode, call, monkeypatch, capsys):
    for name, value in {"ROUNDS": 1, "CALLS": 3, "HOST_SIDES": (512,)}.items():
        monkeypatch.setattr(host_bench, name, value)
    monkeypatch.setattr(fused_bench, "SIDE", 64)
    monkeypatch.setattr(fused_bench, "PRODUCTS", [(64, 64, 64)])
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)  # which would take a minute
    rows = output_of(capsys, f"bench {mode}")["calls"]
    assert call in [row["call"] for row in rows]
    assert all(row["share"] == row["us"] / row["peer_us"] > 0 for row in rows)


def test_calibrate_fits_what_it_met_and_keeps_every_other_weight(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(workloads, "drawn", lambda *_: [workloads.Case(Shape(3000, 3, 3))])
    fitted = output_of(capsys, f"calibrate --shapes 1 --output {tmp_path}/costs.json")
    assert fitted
    assert json.loads((tmp_path / "costs.json").read_text()) == {**cost.fitted_weights(), **fitted}
