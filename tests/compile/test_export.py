import shutil
import subprocess

import numpy as np
import pytest

import gemm
from gemm.cli import main
from gemm.runtime import toolkit

pytestmark = pytest.mark.usefixtures("real_compiler")
needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


def gcc(*arguments):
    done = subprocess.run(
        ["gcc", "-std=c11", "-Wall", "-Wextra", "-Werror", "-O2", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@needs_gcc
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tile": gemm.tiles()[4], "split_k": 2},
        {"m": 1, "arch": "sm_75"},
        {"k": 0},
        {"m": 0},
        {"m": 20_000, "batch_invariant": True},
    ],
    ids=str,
)
def test_the_export_of_each_family_compiles(tmp_path, options):
    _, source = gemm.plan(**{"m": 4096, "n": 4096, "k": 4096, "arch": "sm_90"} | options).export(tmp_path, "product")
    gcc("-c", source, "-o", tmp_path / "product.o")


@needs_gcc
def test_the_command_exports_an_epilogue_whose_header_goes_with_cuda_h(tmp_path):
    (tmp_path / "f.py").write_text(
        "import gemm\nf = gemm.elementwise(lambda x, y, s, i, t: ((x + y) * s + i * t).astype('float16'))"
    )
    types = [word for name in ("float32:1x64", "float", "int", "flag") for word in ("--arg", name)]
    assert (
        main(["export", "64", "64", "64", "--output", str(tmp_path), "--epilogue", f"{tmp_path}/f.py:f", *types]) == 0
    )
    (tmp_path / "user.c").write_text(
        '#include <cuda.h>\n#include "my_gemm.h"\n'
        "int call(float* x, uint16_t* out, CUstream s) {"
        " return my_gemm_run(x, x, 0, out, 1, 0, x, 2.0f, 3, 1, 0, 0, s); }\n"
    )
    gcc(
        "-shared",
        "-fPIC",
        f"-I{toolkit.chosen().headers[0]}",
        tmp_path / "user.c",
        tmp_path / "my_gemm.c",
        "-o",
        tmp_path / "user.so",
    )


def test_an_export_takes_only_identifiers_and_spares_other_files(tmp_path):
    plan = gemm.plan(
        8, 8, 8, arch="sm_90", epilogue=gemm.elementwise(lambda x, y: x + y), epilogue_args=(np.ones(8, "f"),)
    )
    for name in ("../up", "a b", "x*/", "9lives", "x\n"):
        with pytest.raises(ValueError, match="C identifier"):
            plan.export(tmp_path, name)
    assert plan.export(tmp_path, "again") == plan.export(tmp_path, "again")
    (tmp_path / "main.c").write_text("mine")
    with pytest.raises(FileExistsError):
        plan.export(tmp_path, "main")
    assert (tmp_path / "main.c").read_text() == "mine"
