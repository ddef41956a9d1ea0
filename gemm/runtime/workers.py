"""Processes that fill the cache. NVRTC barely overlaps in threads, so each compiles one kernel at a time.

They only ever save time: whatever they leave undone or fail at, the process that needs it compiles by itself.
"""

import json
import os
import select
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

from gemm.errors import CompileError
from gemm.runtime import cache
from gemm.runtime.claims import claimed

MAX_PROCESSES = 16  # unless GEMM_COMPILE_PROCESSES says otherwise; each takes about 200 MB
NICENESS = 5  # in the background

# Not a process pool: it would import the user's main module again, or fork a process that holds a CUDA context.
# The first process ends at once, so that the program has no child to wait for.
_CODE = f"import os; os.fork() and os._exit(0); from {__name__} import _serve; _serve()"


class Workers:
    """They take the sources in order, and stop as soon as they are dismissed or the program ends.

    Those in the `background` leave the program a CPU, and share the rest with other programs' that fill this cache.
    """

    def __init__(self, sources: Sequence[str], target: str, background: bool = False) -> None:
        most = min(_most_processes(), len(sources))
        self._pipes = _launch([sources, target, most, background]) if most and cache.is_writable() else None

    @property
    def were_started(self) -> bool:
        return self._pipes is not None

    @property
    def are_running(self) -> bool:
        if self._pipes is None:
            return False
        output = select.poll()
        output.register(self._pipes[1], select.POLLHUP)
        return not output.poll(0)

    def dismiss(self) -> None:
        pipes, self._pipes = self._pipes or (), None
        for pipe in pipes:
            os.close(pipe)


def _most_processes() -> int:
    text = os.environ.get("GEMM_COMPILE_PROCESSES") or str(MAX_PROCESSES)
    if not text.strip().isdecimal():
        raise ValueError(f"GEMM_COMPILE_PROCESSES must be a whole number, not {text!r}")
    return int(text)


def _launch(order: list[object]) -> tuple[int, int] | None:
    """Our ends of their input, which they watch for its end, and of their output, which ends with the last of them."""
    if not sys.executable or getattr(sys, "frozen", False):  # then it is the user's program, and not Python
        return None
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "GEMM_CACHE_DIR": str(cache.folder()),
        "OPENBLAS_NUM_THREADS": "1",
    }
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = [sys.executable, "-P", "-c", _CODE]
    with suppress(OSError), subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as first:
        assert first.stdin and first.stdout
        first.stdin.write(json.dumps(order).encode() + b"\n")
        first.stdin.flush()
        return os.dup(first.stdin.fileno()), os.dup(first.stdout.fileno())
    return None


def _serve() -> None:
    sources, target, most, background = json.loads(sys.stdin.buffer.readline())
    from joblib import cpu_count  # which heeds a container's quota too

    os.nice(NICENESS * background)
    for cpu in sorted(os.sched_getaffinity(0))[: min(max(cpu_count() - background, 1), most)]:
        if not os.fork():
            with claimed((cache.folder(), cpu)) if background else nullcontext(True) as mine:
                _work(sources if mine else (), target)
            os._exit(0)


def _work(sources: Sequence[str], target: str) -> None:
    threading.Thread(target=lambda: os.read(sys.stdin.fileno(), 1) or os._exit(0), daemon=True).start()
    for source in sources:
        with suppress(CompileError):
            if cache.is_writable():
                cache.try_cubin(source, target)
