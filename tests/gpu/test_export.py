import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from kernels import every_kernel, options
from support import ROOT, normal
from tensors import cuda, full, torch

import gemm
from gemm.kernels.common import parts
from gemm.runtime import toolkit

M, N, K = 150, 200, 600
layer = gemm.elementwise(lambda x, bias, scale: gemm.ops.gelu(x + bias) * scale)


@every_kernel
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_a_c_program_gives_pythons_bits(kernel, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "MAX_PARTIALS", 100_000)  # so a batch-invariant one runs in parts
    inputs = [normal(M, K), normal(K, N), normal(M, N), normal(N)]
    a, b, c, bias = map(cuda, inputs)
    plan = gemm.plan(M, N, K, epilogue=layer, epilogue_args=(bias, 1.0), **options(kernel, K))
    workspace = torch.empty(plan.workspace_size, dtype=torch.uint8, device="cuda")
    expected = plan.run(a, b, full((M, N)), c=c, alpha=0.7, beta=1.3, epilogue_args=(bias, 0.5), workspace=workspace)
    torch.testing.assert_close(expected, torch.nn.functional.gelu(0.7 * a @ b + 1.3 * c + bias) / 2, atol=1e-4, rtol=0)

    _, source = plan.export(tmp_path, "layer")
    driver = next(line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libcuda.so" in line)
    flags = [
        "-Wall",
        "-Werror",
        f"-DROWS={M}",
        f"-DCOLS={N}",
        f"-DDEPTH={K}",
        f"-I{tmp_path}",
        f"-I{toolkit.chosen().headers[0]}",
    ]
    subprocess.run(
        ["gcc", *flags, ROOT / "tests/data/caller.c", source, driver, "-pthread", "-o", tmp_path / "caller"], check=True
    )
    np.concatenate([x.ravel() for x in inputs]).tofile(tmp_path / "in")
    subprocess.run([tmp_path / "caller", tmp_path / "in", tmp_path / "out"], check=True)
    assert (np.fromfile(tmp_path / "out", np.float32).reshape(4, M, N) == expected.cpu().numpy()).all()
