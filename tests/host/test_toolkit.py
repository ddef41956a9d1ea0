"""NVRTC and its headers come from one release, which the driver can load."""

import sys

import pytest

import gemm
from gemm.runtime import toolkit

CUDA_12 = {"nvrtc-cu12": "12.8.93", "runtime-cu12": "12.8.90", "cccl-cu12": "12.8.90"}
CUDA_13 = {"nvrtc": "13.0.88", "runtime": "13.0.96", "cccl": "13.0.85"}


@pytest.fixture
def chosen(tmp_path, monkeypatch):
    def among(wheels, driver, bindings=13):
        for name, version in wheels.items():
            folder = tmp_path / f"nvidia_cuda_{name.replace('-', '_')}-{version}.dist-info"
            folder.mkdir()
            (folder / "METADATA").write_text(f"Name: nvidia-cuda-{name}\nVersion: {version}\n")
        with monkeypatch.context() as patch:
            patch.setattr(toolkit, "driver_major", lambda: driver)
            patch.setattr(toolkit.driver, "CUDA_VERSION", 1000 * bindings)
            patch.setattr(sys, "path", [str(tmp_path)])
            return toolkit.chosen.__wrapped__()

    toolkit.chosen()  # which imports all that reading metadata needs
    return among


@pytest.mark.parametrize(
    ("wheels", "driver", "bindings", "release"),
    [
        (CUDA_12 | CUDA_13, 13, 13, (13, 0)),
        (CUDA_12 | CUDA_13, 0, 13, (13, 0)),
        (CUDA_12 | CUDA_13, 0, 12, (12, 8)),
        (CUDA_13, 13, 12, (13, 0)),
        (CUDA_12 | CUDA_13, 12, 12, (12, 8)),
        (CUDA_12 | {"nvrtc": "13.0.88"}, 13, 13, (12, 8)),
        (CUDA_12 | CUDA_13 | {"runtime": "13.1.80"}, 13, 13, (12, 8)),
    ],
)
def test_a_whole_release_that_the_driver_loads_is_taken(chosen, wheels, driver, bindings, release):
    found = chosen(wheels, driver, bindings)
    assert (found.release, found.library.name) == (release, f"libnvrtc.so.{release[0]}")
    assert all(("cu13" in path.parts) == (release[0] == 13) for path in found.headers)


@pytest.mark.parametrize(
    ("wheels", "driver", "words"),
    [
        (CUDA_13 | {"nvrtc-cu12": "12.8.93"}, 12, r"gemm\[cu12\]"),
        (dict.fromkeys(CUDA_12, "12.6.77"), 13, "pip install 'cuda-toolkit"),
        ({}, 13, "pip install 'cuda-toolkit"),
    ],
)
def test_otherwise_the_error_names_the_remedy(chosen, wheels, driver, words):
    with pytest.raises(gemm.CompileError, match=words):
        chosen(wheels, driver)
