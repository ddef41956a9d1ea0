"""Cubins on disk. Entries appear whole or not at all, and a damaged one is compiled again."""

import hashlib
import os
import re
import time
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

from gemm.base.files import user_folder, write_atomically
from gemm.runtime import nvrtc
from gemm.runtime.claims import claimed

MAX_BYTES = 1 << 30  # past this, the entries that were used longest ago are deleted
PATIENCE, PAUSE = 10.0, 0.01  # seconds of waiting for another process to compile an entry, and between looks

_OWN_FILE = re.compile(r"\.?sm_\w+-[0-9a-f]{32}\.bin(\.[0-9a-f]+)?")  # an entry, or the draft of one
_CHECKSUM_BYTES = 32
_unsaved: dict[Path, bytes] = {}  # what could not be written


def folder() -> Path:
    if chosen := os.environ.get("GEMM_CACHE_DIR"):
        return Path(chosen).expanduser()
    return user_folder("XDG_CACHE_HOME", "~/.cache")


def is_writable() -> bool:
    with suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
    return os.access(folder(), os.W_OK) and not any(path.parent == folder() for path in list(_unsaved))


def cubin(source: str, target: str) -> bytes:
    deadline = time.monotonic() + PATIENCE
    while (found := try_cubin(source, target)) is None and time.monotonic() < deadline:
        time.sleep(PAUSE)
    return found or _compile(source, target)


def try_cubin(source: str, target: str) -> bytes | None:
    """None while another process or thread of this machine compiles it."""
    if found := find(source, target):
        return found
    path = _path(source, target).absolute()
    with claimed(
        path if is_writable() else (path, os.getpid())
    ) as mine:  # other processes help only through the folder
        return (find(source, target) or _compile(source, target)) if mine else None


def _compile(source: str, target: str) -> bytes:
    image = nvrtc.compile_source(source, target).cubin
    store(source, target, image)
    return image


def find(source: str, target: str) -> bytes | None:
    path = _path(source, target)
    try:
        entry = path.read_bytes()
    except OSError:
        entry = b""
    checksum, image = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if hashlib.sha256(image).digest() != checksum:
        return _unsaved.get(path)
    with suppress(OSError):
        os.utime(path)
    return image


def store(source: str, target: str, image: bytes) -> None:
    path = _path(source, target)
    try:
        write_atomically(path, hashlib.sha256(image).digest() + image)
    except OSError as error:
        _unsaved[path] = image
        _warn_once(path.parent, error.strerror)
    else:
        with suppress(OSError):  # another process is at it too
            _trim()


def _trim() -> None:
    own = [(entry.stat(), entry.path) for entry in os.scandir(folder()) if _OWN_FILE.fullmatch(entry.name)]
    excess = sum(stat.st_size for stat, _ in own) - MAX_BYTES
    for stat, path in sorted(own, key=lambda entry: entry[0].st_mtime_ns):
        if excess <= 0:
            return
        os.unlink(path)
        excess -= stat.st_size


@cache
def _warn_once(path: Path, reason: str) -> None:
    message = f"cannot save kernels in {path} ({reason}), so each process compiles its own; set GEMM_CACHE_DIR"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _path(source: str, target: str) -> Path:
    return folder() / f"{target}-{hashlib.sha256(nvrtc.fingerprint() + source.encode()).hexdigest()[:32]}.bin"
