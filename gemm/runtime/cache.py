"""Cubins on disk. Entries appear whole or not at all, and a damaged one is compiled again."""

import hashlib
import os
import warnings
from functools import cache
from pathlib import Path

from gemm.base.files import user_folder, write_atomically
from gemm.runtime import nvrtc

_CHECKSUM_BYTES = 32
_unsaved: dict[Path, bytes] = {}  # what could not be written


def folder() -> Path:
    if chosen := os.environ.get("GEMM_CACHE_DIR"):
        return Path(chosen).expanduser()
    return user_folder("XDG_CACHE_HOME", "~/.cache")


def cubin(source: str, target: str) -> bytes:
    if (found := find(source, target)) is None:
        found = nvrtc.compile_source(source, target).cubin
        store(source, target, found)
    return found


def find(source: str, target: str) -> bytes | None:
    path = _path(source, target)
    try:
        entry = path.read_bytes()
    except OSError:
        entry = b""
    checksum, image = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return image if hashlib.sha256(image).digest() == checksum else _unsaved.get(path)


def store(source: str, target: str, image: bytes) -> None:
    path = _path(source, target)
    try:
        write_atomically(path, hashlib.sha256(image).digest() + image)
    except OSError as error:
        _unsaved[path] = image
        _warn_once(path.parent, error.strerror)


@cache
def _warn_once(path: Path, reason: str) -> None:
    message = f"cannot save kernels in {path} ({reason}), so each process compiles its own; set GEMM_CACHE_DIR"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _path(source: str, target: str) -> Path:
    return folder() / f"{target}-{hashlib.sha256(nvrtc.fingerprint() + source.encode()).hexdigest()[:32]}.bin"
