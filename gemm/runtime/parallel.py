"""Compiling many kernels at once. NVRTC barely overlaps in threads, so each compilation is a process."""

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from multiprocessing.pool import ThreadPool

from gemm.errors import CompileError
from gemm.runtime import cache, nvrtc


def missing(sources: Iterable[str], target: str) -> list[str]:
    return [source for source in dict.fromkeys(sources) if cache.find(source, target) is None]


def compile_all(sources: Iterable[str], target: str) -> Iterator[str]:
    """Puts the sources into the cache, and yields each as it is done."""
    # Unlike concurrent.futures, this pool also serves a thread that outlives the main one.
    with ThreadPool(len(os.sched_getaffinity(0))) as pool:
        for source, image in pool.imap_unordered(lambda source: (source, _compile_in_child(source, target)), sources):
            cache.store(source, target, image)
            yield source


def _compile_in_child(source: str, target: str) -> bytes:
    # Not a process pool: it would import the user's main module again, or fork a process that holds a CUDA context.
    command = [sys.executable, "-c", f"from {__name__} import _child; _child()", target]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    child = subprocess.run(command, input=source.encode(), capture_output=True, env=environment, check=False)
    if child.returncode:
        raise CompileError(child.stderr.decode(errors="replace"))
    return child.stdout


def _child() -> None:
    sys.stdout.buffer.write(nvrtc.compile_source(sys.stdin.read(), sys.argv[1]).cubin)
