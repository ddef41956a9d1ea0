import os
import sys
import tempfile

import pytest
import simulator
from hypothesis import settings
from support import REAL_GPU

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

REAL_CACHE = os.environ.setdefault("GEMM_TEST_REAL_CACHE", os.environ.get("GEMM_CACHE_DIR", ""))  # workers inherit it
if not REAL_GPU:
    simulated_cache = tempfile.TemporaryDirectory()  # a simulated cubin must never reach the real cache
    os.environ |= {"GEMM_CACHE_DIR": simulated_cache.name, "GEMM_TEST_SIMULATED": "1"}
    simulator.install()


def pytest_collection_modifyitems(items):
    if not REAL_GPU:
        for item in items:
            if item.path.parent.name == "gpu":
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(autouse=True)
def no_user_data(tmp_path, monkeypatch):
    """No test sees the user's tuning or another test's, and none leaves tiles or a stalled stream behind."""
    from gemm.base import memo
    from gemm.dispatch import tuned
    from gemm.kernels.simt import table as tile

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("GEMM_TUNING_FILE", raising=False)
    monkeypatch.setattr(tuned, "_loaded", [])
    monkeypatch.setattr(tuned, "_defaults", {})
    monkeypatch.setattr(tile, "_added", [])
    memo.forget()
    yield
    simulator.DRIVER.synchronize()
    if REAL_GPU and (torch := sys.modules.get("torch")) and torch.cuda.memory_reserved() > 1 << 30:
        torch.cuda.empty_cache()  # which the other workers need


@pytest.fixture
def real_compiler(monkeypatch):
    """NVRTC and its cache, even beside the simulated GPUs. Those are probed first, as they load no real cubin."""
    from gemm.runtime.device import device_count, get_device

    assert not device_count() or get_device().gpu
    monkeypatch.setenv("GEMM_CACHE_DIR", REAL_CACHE)
    for (module, name), function in simulator.launches.REAL_COMPILER.items():
        monkeypatch.setattr(module, name, function)


@pytest.fixture
def no_gpu(monkeypatch):
    """A machine whose driver finds no device."""
    from cuda.bindings import driver

    from gemm.runtime import device

    monkeypatch.setattr(driver, "cuInit", lambda flags: (driver.CUresult.CUDA_ERROR_NO_DEVICE,))
    monkeypatch.setattr(device, "_devices", {})
    device.device_count.cache_clear()
    yield
    device.device_count.cache_clear()
