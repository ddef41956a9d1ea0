import json
import signal
import subprocess
import sys
import time

import pytest
from support import python
from tensors import full

import gemm
from gemm import call, dispatch, tuned
from gemm.cli import main
from gemm.runtime.device import get_device
from gemm.shape import Shape
from gemm.tuning import rig, search


def test_a_winner_is_used_here_and_in_a_new_process():
    plan = gemm.tune(200, 300, 400, trans_b=True)
    assert "tuned" in plan.reason
    assert gemm.plan(200, 300, 400, trans_b=True).config == plan.config
    assert (gemm.matmul(full((200, 400)), full((300, 400)).T) == 400).all()
    explained = python("from gemm.cli import main; main('explain 200 300 400 --layout NT'.split())").stdout
    assert f"tuned, in {tuned.default_path(get_device().gpu.name)}" in explained


def test_matmul_follows_an_entry_only_for_its_alignment(tmp_path):
    a = full((64, 65))
    gemm.matmul(a[:, :64].contiguous(), a[:, :64].contiguous())
    entry = {"m": 64, "n": 64, "k": 64, "tile": str(gemm.tiles()[9]), "split_k": 2, "arithmetic": "ieee"}
    gemm.load_tuning(tuned.update(tmp_path / "t.json", get_device().gpu.name, [entry]).path)
    for x, follows in ((a[:, :64].contiguous(), True), (a[:, :64], False)):
        assert (gemm.matmul(x, x) == 64).all()
        assert (next(reversed(call._prepared.values())).config.tile == gemm.tiles()[9]) == follows


def test_tuning_within_a_tile_saves_nothing_and_spares_the_users_arrays():
    out, add = full((64, 64), 3), gemm.elementwise(lambda x, y: x + y)
    plan = gemm.tune(64, 64, 4096, tile="small_1x16x16x128", epilogue=add, epilogue_args=(out,))
    assert str(plan.tile) == "small_1x16x16x128"
    assert (out == 3).all()
    assert not tuned.default_path(get_device().gpu.name).exists()


def test_a_kernel_that_gets_one_element_wrong_cannot_win(monkeypatch):
    shape = Shape(300, 200, 100)
    configs = search.configs_for(shape, get_device().gpu, exhaustive=False)[:2]

    class Faulty(rig.Launcher):
        def run(self, a, b, c, out, extras, workspace, alpha, beta, stream):
            super().run(a, b, c, out, extras, workspace, alpha, beta, stream)
            if self._program == faulty:
                rig.driver.cuMemsetD32Async(out + 4 * 777, 0x42C80000, 1, stream)

    faulty = dispatch.program(shape.storage.problem, configs[1], get_device().gpu)
    monkeypatch.setattr(rig, "Launcher", Faulty)
    with get_device() as device, pytest.warns(gemm.TuningWarning, match="wrong"):
        assert list(search.search(rig.Rig(device), shape, configs).times) == configs[:1]


def test_a_killed_sweep_resumes_and_a_budget_ends_one(tmp_path, capsys):
    shapes, output = tmp_path / "shapes.csv", tmp_path / "t.json"
    shapes.write_text("batch,m,n,k\n" + "".join(f"{50000 + i},3,3,3\n" for i in range(40)))
    arguments = ["tune", str(shapes), "--output", str(output), "--picture", str(tmp_path / "t.png"), "--json"]
    with subprocess.Popen([sys.executable, "-m", "gemm", *arguments], stdout=subprocess.DEVNULL) as sweep:
        while sweep.poll() is None and not (output.exists() and tuned.read(output).entries):
            time.sleep(0.01)
        sweep.send_signal(signal.SIGKILL)
    finished = list(tuned.read(output).entries.values())
    assert 0 < len(finished) < 40
    assert main(arguments) == 0
    entries = json.loads(capsys.readouterr().out)["entries"]
    assert (len(entries), entries[: len(finished)]) == (40, finished)
    assert all(
        entry["microseconds"] <= entry["default_microseconds"] and entry["cublas_microseconds"] for entry in entries
    )
    assert (tmp_path / "t.png").exists()
    assert main([*arguments, "--again", "--budget", "0.001"]) == 0
    assert len(json.loads(capsys.readouterr().out)["entries"]) == 1


@pytest.mark.parametrize("arguments", ["--random 3 --class medium", "64 64 300 --packed --data relu --layout TN"])
def test_bench_times_and_checks_both_sides(arguments, capsys, tmp_path):
    assert main(["bench", *arguments.split(), "--json", "--no-triton", "--plot", str(tmp_path / "p.png")]) == 0
    (case,) = json.loads(capsys.readouterr().out)["cases"]
    assert case["speedup"] == case["cublas_us"] / case["gemm_us"]
    assert 0 < case["gemm_error"] < 1e-6
    assert (tmp_path / "p.png").exists()
