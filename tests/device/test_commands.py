"""The commands that time and check: run, bench and calibrate."""

import json

import pytest
from cuda.bindings import driver
from support import CAPABILITY, REAL_GPU
from tensors import torch

import gemm
from gemm.base import memo
from gemm.cli import check, main
from gemm.dispatch import cost, measured
from gemm.dispatch.shape import Shape
from gemm.runtime import executable
from gemm.runtime.device import get_device
from gemm.tuning import bench, contract, fused_bench, host_bench, switch_bench, switch_cases, workloads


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


@pytest.mark.parametrize(
    ("mode", "call"),
    [("--host", "plan.run"), ("--fused", "five operators, broadcast"), ("--switches", "torch: addbmm")],
)
def test_bench_times_each_call_beside_its_peer(mode, call, monkeypatch, capsys):
    for name, value in {"SIDE": 32, "LARGE_MLP": (8, 8), "LAYERS": 1, "SCANNED_STEPS": 2, "ENCODER": (2, 4, 8)}.items():
        monkeypatch.setattr(switch_cases, name, value)
    monkeypatch.setattr(switch_bench, "ROUNDS", 1)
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
    gpu, fitted = get_device().gpu, output_of(capsys, f"calibrate --shapes 1 --output {tmp_path}/costs.json")
    assert fitted
    assert json.loads((tmp_path / "costs.json").read_text()) == {**cost.shipped_weights(gpu.generation), **fitted}
    assert not measured.read(gpu.name, "costs")
    kept = output_of(capsys, "calibrate --shapes 1")
    assert cost.weights_for(gpu).items() >= kept.items()
    assert measured.read(gpu.name, "costs") == kept


@pytest.fixture
def short_check(monkeypatch):
    if not REAL_GPU:
        monkeypatch.setattr(check, "SHAPES", [Shape(64, 64, 64)])
        monkeypatch.setattr(contract, "M", 140)
        monkeypatch.setattr(contract, "N", 70)


def test_check_passes_and_describes_the_machine(short_check, capsys):
    report = output_of(capsys, "check")
    assert report["passed"]
    assert get_device().gpu.name in report["machine"]["GPU"]
    assert len(report["broken"]) == (6 if CAPABILITY >= 80 else 3)


def test_check_fails_a_kernel_with_tf32s_accuracy(short_check, monkeypatch, capsys):
    def rough(a, b, tile=None, **options):
        cut = a if tile == contract.PEER else (a.view("i") & -(1 << 13)).view("f")
        return gemm.matmul(cut, b, tile=tile, **options)

    monkeypatch.setattr(contract, "matmul", rough)
    monkeypatch.setattr(contract, "kernels", lambda gpu, every=contract.kernels: every(gpu)[:1])
    monkeypatch.setattr(check, "SHAPES", check.SHAPES[-1:])
    assert main(["check"]) == 1
    assert "BREAKS 1 bound, 2 error, 3 exactness, 4 special values, 7 no drift, 8 symmetry" in capsys.readouterr().out
