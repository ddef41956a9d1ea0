import json
import signal
import subprocess
import sys
import time

import pytest
from kernels import OWN
from support import on_real_gpu, on_tensor_cores, python
from tensors import full

import gemm
from gemm.cli import main
from gemm.dispatch import candidates, tuned
from gemm.dispatch.shape import Shape
from gemm.runtime import binding
from gemm.runtime.device import get_device
from gemm.tuning import rig, search, sweep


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
        assert (next(reversed(binding._bindings.values())).choice.config.tile == gemm.tiles()[9]) == follows


def test_tuning_within_a_tile_saves_nothing_and_spares_the_users_arrays():
    out, add = full((64, 64), 3), gemm.elementwise(lambda x, y: x + y)
    plan = gemm.tune(64, 64, 4096, tile="small_1x16x16x128", epilogue=add, epilogue_args=(out,))
    assert str(plan.tile) == "small_1x16x16x128"
    assert (out == 3).all()
    assert not tuned.default_path(get_device().gpu.name).exists()


def test_a_kernel_that_gets_one_element_wrong_cannot_win(monkeypatch):
    shape = Shape(300, 200, 100)
    configs = search.configs_for(shape, get_device().gpu, exhaustive=False)[:2]

    class Faulty(rig.Executable):
        def _run(self, a, b, c, out, extras, workspace, alpha, beta, stream):
            super()._run(a, b, c, out, extras, workspace, alpha, beta, stream)
            if self.program.launches == faulty.launches:
                rig.driver.cuMemsetD32Async(out + 4 * 777, 0x42C80000, 1, stream)

    faulty = candidates.program(shape.storage.problem, configs[1], get_device().gpu)
    monkeypatch.setattr(rig, "Executable", Faulty)
    with get_device() as device, pytest.warns(gemm.TuningWarning, match="wrong"):
        assert list(search.search(rig.Rig(device), shape, configs).times) == configs[:1]


@on_real_gpu
def test_a_killed_sweep_resumes_and_a_budget_ends_one(tmp_path, capsys):
    shapes, output = tmp_path / "shapes.csv", tmp_path / "t.json"
    shapes.write_text("batch,m,n,k\n" + "".join(f"{50000 + i},3,3,3\n" for i in range(40)))
    arguments = ["tune", str(shapes), "--output", str(output), "--picture", str(tmp_path / "t.png"), "--json"]
    with subprocess.Popen([sys.executable, "-m", "gemm", *arguments], stdout=subprocess.DEVNULL) as child:
        while child.poll() is None and not (output.exists() and tuned.read(output).entries):
            time.sleep(0.01)
        child.send_signal(signal.SIGKILL)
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


@on_tensor_cores
def test_tuning_within_a_tile_returns_the_guarded_kernel_if_it_wins(monkeypatch):
    monkeypatch.setattr(rig.Rig, "microseconds", lambda self, config, _: 1.0 + (config.arithmetic != "guarded"))
    options = {"tile": f"{OWN}_128x128_packed", "split_k": 1}
    assert gemm.plan(256, 256, 256, **options).precision == "bf16x6"
    assert gemm.tune(256, 256, 256, **options).config.arithmetic == "guarded"


def test_a_long_sweep_rewrites_its_file_a_bounded_number_of_times(tmp_path, monkeypatch):
    config, written, update = gemm.plan(8, 8, 8).config, [], tuned.update
    monkeypatch.setattr(sweep, "configs_for", lambda *_: [config])
    monkeypatch.setattr(sweep, "search", lambda *_: search.Outcome(config, config, {config: 1.0}, True))
    monkeypatch.setattr(sweep, "SHARE_OF_ENTRIES", 0.1)
    monkeypatch.setattr(tuned, "update", lambda *given: written.append(table := update(*given)) or table)
    shapes = [Shape(m, 8, 8) for m in range(2, 1002)]
    assert len(list(sweep.sweep(shapes, get_device(), tmp_path / "t.json"))) == 1000
    assert list(tuned.read(tmp_path / "t.json").entries) == shapes
    assert sum(len(table.entries) for table in written) < 30 * len(shapes)


def test_the_command_tunes_resumes_and_draws(tmp_path, capsys):
    (shapes := tmp_path / "shapes.csv").write_text("m,n,k\n40,30,20\n3,200,500\n")
    arguments = ["tune", str(shapes), "--output", str(tmp_path / "t.json"), "--picture", str(tmp_path / "t.png")]
    assert main([*arguments, "--shard", "1/2", "--again"]) == 0
    (first,) = tuned.read(tmp_path / "t.json").entries.values()
    assert main(arguments) == 0
    assert "3x200x500 NN" in capsys.readouterr().out
    entries = list(tuned.read(tmp_path / "t.json").entries.values())
    assert (len(entries), entries[0]) == (2, first)
    assert (tmp_path / "t.png").exists()
