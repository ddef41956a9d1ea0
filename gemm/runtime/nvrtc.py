"""CUDA C++ to cubin with NVRTC. Needs no GPU, no nvcc and no host compiler."""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from gemm.errors import CompileError

KERNELS = Path(__file__).parent.parent / "kernels"
# NVRTC's own cache would keep a second copy of each kernel, and start the driver to do so.
OPTIONS = ("-std=c++17", "-default-device", "-DNDEBUG", "--no-cache", "--ptxas-options=-v")


class Compiled(NamedTuple):
    cubin: bytes
    ptx: str
    log: str  # with ptxas's report of registers and spills


def compile_source(source: str, target: str) -> Compiled:
    from cuda.bindings import nvrtc

    options = [*OPTIONS, f"-arch={target}", *(f"-I{folder}" for folder in _include_folders())]
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"gemm.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise CompileError(f"NVRTC could not compile a kernel for {target} ({status.name}):\n{log}")
        return Compiled(_output(program, "CUBIN"), _output(program, "PTX").decode(), log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def fingerprint() -> bytes:
    """A digest of everything beside source and target that shapes a cubin."""
    from cuda.bindings import nvrtc

    digest = hashlib.sha256(repr((nvrtc.nvrtcVersion()[1:], OPTIONS)).encode())
    for path in [_cutlass_headers() / "cutlass" / "version.h", *sorted(KERNELS.rglob("*.cuh"))]:
        digest.update(path.read_bytes())
    return digest.digest()


def _cutlass_headers() -> Path:
    spec = find_spec("cutlass_library")
    if spec is None or spec.origin is None:
        raise CompileError("CUTLASS's headers are missing: pip install nvidia-cutlass")
    return Path(spec.origin).parent / "source" / "include"


@cache
def _include_folders() -> list[Path]:
    from cuda.pathfinder import find_nvidia_header_directory

    cudart, cccl = find_nvidia_header_directory("cudart"), find_nvidia_header_directory("cccl")
    if cudart is None or cccl is None:
        raise CompileError("CUDA's headers are missing: pip install 'cuda-toolkit[nvrtc,cudart,cccl,crt]==13.*'")
    return [KERNELS, _cutlass_headers(), Path(cudart), Path(cccl), Path(cccl).parent]  # CUTLASS includes <cccl/...>


def _output(program: Any, what: str) -> bytes:
    from cuda.bindings import nvrtc

    buffer = bytearray(_checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
    _checked(getattr(nvrtc, f"nvrtcGet{what}")(program, buffer))
    return bytes(buffer)


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise CompileError(f"NVRTC failed: {result[0].name}")
    return result[-1]
