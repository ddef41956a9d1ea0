"""What a GPU is found to be: its generation, its tensor cores' rate and their adder."""

import json

import numpy as np
import pytest
from simulator import DRIVER
from simulator.launches import Probe
from support import CAPABILITY, H100, REAL_GPU, integers, on_tensor_cores, python

from gemm.dispatch import choice, measured, tuned
from gemm.dispatch.request import DEFAULT, Request
from gemm.dispatch.shape import Shape
from gemm.kernels.ampere import probe
from gemm.kernels.split.adder import ADDERS, Adder
from gemm.runtime import identity
from gemm.runtime.device import Device, get_device

LARGE = Shape(4096, 4096, 4096).storage.problem
UNKNOWN = H100._replace(name="NVIDIA X1", tensor_rate=0)


@on_tensor_cores
def test_the_probe_finds_a_modelled_adder_and_the_tables_rate():
    device = get_device()
    assert device.findings.adder == ("Ampere" if (device.gpu.real_capability or CAPABILITY) < 90 else "Hopper")
    as_unknown = identity.with_tensor_rate(device.gpu._replace(name="unknown"), device.findings)
    assert as_unknown.tensor_rate == device.gpu.tensor_rate


def test_the_trials_tell_the_models_from_each_other_and_from_their_neighbours():
    for block in (4, 8, 16):
        for kept in (23, 24, 25, 26):
            expected = next((name for name, adder in ADDERS.items() if adder == (block, kept)), None)
            assert probe.adder_of(probe.sums_by(Adder(block, kept), probe.trials())) == expected
    assert probe.adder_of(np.zeros(probe.COUNT)) is None


@pytest.mark.parametrize(("capability", "adder"), [(80, None), (90, None), (90, "Ampere")])
def test_an_adder_that_is_not_modelled_leaves_the_cuda_cores(capability, adder):
    with pytest.warns(RuntimeWarning, match="gemm check"):
        gpu = identity.with_tensor_rate(UNKNOWN._replace(capability=capability), identity.Findings(adder, 1000))
    assert choice.choose(LARGE, gpu, DEFAULT).config.arithmetic == "ieee"
    with pytest.raises(ValueError, match="failed their probe"):
        choice.choose(LARGE, gpu, Request("bf16x6"))


def test_an_unknown_models_rate_is_rounded_and_kept():
    def rate(found, gpu=UNKNOWN):
        return identity.with_tensor_rate(gpu, identity.Findings("Hopper", found)).tensor_rate

    assert [rate(490), rate(1300), rate(300, H100)] == [512, 512, 2048]
    path = measured.path_of(UNKNOWN.name, "rate")
    assert json.loads(path.read_text())["values"] == {"tensor_rate": 512}
    for damage in ("{", "[]", '{"format": 1, "values": {"tensor_rate": -1}}'):
        path.write_text(damage)
        with pytest.warns(tuned.TuningWarning, match=path.name):
            assert rate(1030) == 1024
        assert rate(250) == 1024


def test_a_rate_that_cannot_be_saved_is_still_used(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "file"))
    assert identity.with_tensor_rate(UNKNOWN, identity.Findings("Hopper", 1300)).tensor_rate == 2048


def test_a_device_takes_its_rate_from_its_probe(monkeypatch):
    monkeypatch.setattr(DRIVER, "name", "NVIDIA X1")
    monkeypatch.setattr(Probe, "rate", 2000)
    assert Device(0).gpu.tensor_rate == (get_device().gpu.tensor_rate if REAL_GPU or CAPABILITY < 80 else 2048)


@pytest.mark.parametrize(("arch", "kernel"), [("sm_75", "(ieee"), ("sm_80", "mma_")][: 1 + (CAPABILITY >= 80)])
def test_gemm_arch_gives_an_older_generations_kernels(arch, kernel):
    code = f"""
import gemm, numpy as np
a = np.array({integers(3, 300).tolist()}, "f").repeat(100, 0)
assert (gemm.matmul(a, a.T) == a @ a.T).all()
print(gemm.plan(4096, 4096, 4096))
"""
    assert kernel in python(code, GEMM_ARCH=arch).stdout


def test_gemm_arch_refuses_what_the_gpu_cannot_run(monkeypatch):
    for arch in ("sm_121", "ampere", "sm_70"):
        monkeypatch.setenv("GEMM_ARCH", arch)
        with pytest.raises(ValueError, match=f"GEMM_ARCH is '{arch}', and .* runs sm_75"):
            Device(0)
