"""After `gemm compile`, default calls compile nothing."""

import os

import pytest
from support import REAL_GPU
from tensors import DEVICE, torch

import gemm
from gemm.cli import main
from gemm.runtime import nvrtc
from gemm.runtime.device import get_device
from gemm.tuning import workloads


def fail(*_):
    raise OSError("the image is read-only")


@pytest.fixture
def image(monkeypatch):
    """A cache that was filled by the model's name alone, and can no longer be written. No kernel is loaded yet."""
    gpu = get_device().gpu
    assert main(["compile", *["--gpu", gpu.name] * (not gpu.real_capability)]) == 0
    monkeypatch.setattr(get_device(), "_kernels", {})
    monkeypatch.setattr(nvrtc, "compile_source", lambda *_: pytest.fail("a kernel was compiled"))
    monkeypatch.setattr(os, "utime", fail)


def integers(layout, offset):
    values = torch.randint(-2, 3, (offset + layout.span[1] // 4,), device=DEVICE).float()
    return values.as_strided(layout.shape, layout.strides, offset)


@pytest.mark.filterwarnings("error")
def test_random_products_are_exact_and_compile_nothing(image):
    torch.manual_seed(0)
    cases = [*workloads.drawn(1000, 8), *workloads.assorted(1000, 8)] if REAL_GPU else workloads.assorted(60, 8, 2**14)
    for case in cases:
        signature = case.shape.storage.signature
        a, b = integers(signature.a, case.offset), integers(signature.b, case.offset)
        assert gemm.matmul(a, b).equal((a.double() @ b.double()).float()), case


def test_nor_do_the_rarer_ways_to_call(image):
    for side in (5, 1025):
        a = torch.ones(side, side, device=DEVICE)
        assert (gemm.matmul(a, gemm.pack(a)) == side).all()
        assert (gemm.matmul(a, a, c=a, alpha=0) == 1).all()
        assert (gemm.matmul(a[:, ::2], a[::2], out=a.clone().T) == (side + 1) // 2).all()
        assert (gemm.matmul(a, a, out=a) == side).all()
