import os

import pytest
from hypothesis import settings

from gemm import memo, tile, tuned
from gemm.runtime.device import device_count

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    if not device_count():
        for item in items:
            if item.path.parent.name == "gpu":
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(autouse=True)
def no_user_data(tmp_path, monkeypatch):
    """No test sees the user's tuning or another test's, and none leaves tiles behind."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("GEMM_TUNING_FILE", raising=False)
    monkeypatch.setattr(tuned, "_loaded", [])
    monkeypatch.setattr(tuned, "_defaults", {})
    monkeypatch.setattr(tile, "_added", [])
    memo.forget()
