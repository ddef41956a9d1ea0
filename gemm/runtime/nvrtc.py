"""CUDA C++ to cubin with NVRTC. Needs no GPU, no nvcc and no host compiler.

It is called through ctypes, because cuda-bindings would take whichever NVRTC the process has loaded.
"""

import ctypes
import hashlib
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from gemm.errors import CompileError
from gemm.runtime import toolkit

KERNELS = Path(__file__).parent.parent / "kernels"
OPTIONS = ("-std=c++17", "-default-device", "-DNDEBUG", "--ptxas-options=-v")
LEFT_OUT = "cutlass/arch/wmma.h"  # no kernel uses it, and it needs headers that CUDA 12 ships only with nvcc
OWN_CACHE = 12, 9  # from this release on, NVRTC would keep a second copy of each kernel, and start the driver to do so


class Compiled(NamedTuple):
    cubin: bytes
    ptx: str
    log: str  # with ptxas's report of registers and spills


def compile_source(source: str, target: str) -> Compiled:
    """The target sm_80_on_sm_90 has the first's instructions, assembled for the second."""
    arch, _, real = target.partition("_on_")
    words = [*OPTIONS, f"-arch={arch}", *(f"-I{folder}" for folder in _include_folders())]
    words += [f"--ptxas-options=--gpu-name={real}"] if real else []
    words += ["--no-cache"] if toolkit.chosen().release >= OWN_CACHE else []
    program = ctypes.c_void_p()
    _call("CreateProgram", ctypes.byref(program), source.encode(), b"gemm.cu", 1, _texts(""), _texts(LEFT_OUT))
    try:
        status = _library().nvrtcCompileProgram(program, len(words), _texts(*words))
        log = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise CompileError(f"NVRTC could not compile a kernel for {target} ({_name_of(status)}):\n{log}")
        return Compiled(_output(program, "CUBIN"), _output(program, "PTX").decode(), log)
    finally:
        _call("DestroyProgram", ctypes.byref(program))


@cache
def fingerprint() -> bytes:
    """A digest of everything beside source and target that shapes a cubin."""
    digest = hashlib.sha256(repr((toolkit.chosen().versions, OPTIONS)).encode())
    for path in [_cutlass_headers() / "cutlass" / "version.h", *sorted(KERNELS.rglob("*.cuh"))]:
        digest.update(path.read_bytes())
    return digest.digest()


@cache
def _library() -> ctypes.CDLL:
    path = toolkit.chosen().library
    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):  # which NVRTC opens by name alone
        ctypes.CDLL(str(builtins))
    library = ctypes.CDLL(str(path))
    library.nvrtcGetErrorString.restype = ctypes.c_char_p
    return library


def _cutlass_headers() -> Path:
    spec = find_spec("cutlass_library")
    if spec is None or spec.origin is None:
        raise CompileError("CUTLASS's headers are missing: pip install nvidia-cutlass")
    return Path(spec.origin).parent / "source" / "include"


@cache
def _include_folders() -> list[Path]:
    runtime, cccl = toolkit.chosen().headers
    return [KERNELS, _cutlass_headers(), runtime, cccl, cccl.parent]  # under CUDA 13, CUTLASS includes <cccl/...>


def _texts(*texts: str) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(texts))(*map(os.fsencode, texts))


def _output(program: ctypes.c_void_p, what: str) -> bytes:
    _call(f"Get{what}Size", program, ctypes.byref(size := ctypes.c_size_t()))
    _call(f"Get{what}", program, buffer := ctypes.create_string_buffer(size.value))
    return buffer.raw


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), f"nvrtc{name}")(*arguments):
        raise CompileError(f"NVRTC failed: {_name_of(status)}")


def _name_of(status: int) -> str:
    return str(_library().nvrtcGetErrorString(status).decode())
