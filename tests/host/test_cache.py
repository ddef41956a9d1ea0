"""The disk cache, with a stand-in for the compiler."""

import errno
import os
import shutil
import threading

import pytest

from gemm.runtime import cache, nvrtc
from gemm.runtime.claims import claimed


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    sources = []
    monkeypatch.setenv("GEMM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(
        nvrtc, "compile_source", lambda source, _: sources.append(source) or nvrtc.Compiled(source.encode(), "", "")
    )
    return sources


def test_each_source_and_target_compiles_once(compiled):
    for source, target in [("x", "sm_80"), ("y", "sm_80"), ("x", "sm_86")] * 2:
        assert cache.cubin(source, target) == source.encode()
    assert compiled == ["x", "y", "x"]


@pytest.mark.parametrize("length", [0, 10, 40])
def test_a_truncated_entry_is_rebuilt(compiled, length):
    cache.cubin("x" * 100, "sm_80")
    os.truncate(*cache.folder().iterdir(), length)
    assert cache.cubin("x" * 100, "sm_80") == cache.cubin("x" * 100, "sm_80") == b"x" * 100
    assert len(compiled) == 2


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_cache_that_cannot_be_written_warns_once_and_leaves_no_scraps(compiled, monkeypatch, code):
    def fail(_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.warns(RuntimeWarning, match="GEMM_CACHE_DIR") as caught:
        assert [cache.cubin(source, "sm_80") for source in "xyx"] == [b"x", b"y", b"x"]
    assert (len(caught), compiled, list(cache.folder().iterdir())) == (1, ["x", "y"], [])


def test_headers_options_and_compiler_are_in_the_key(tmp_path, monkeypatch):
    fingerprint = nvrtc.fingerprint.__wrapped__
    seen = {fingerprint()}
    monkeypatch.setattr(nvrtc, "KERNELS", shutil.copytree(nvrtc.KERNELS, tmp_path / "kernels"))
    (nvrtc.KERNELS / "copy.cuh").write_text("changed")
    seen.add(fingerprint())
    monkeypatch.setattr(nvrtc, "OPTIONS", ())
    seen.add(fingerprint())
    monkeypatch.setattr(nvrtc.toolkit, "chosen", lambda now=nvrtc.toolkit.chosen: now()._replace(versions=("99",)))
    assert len(seen | {fingerprint()}) == 4


def test_past_its_limit_it_drops_what_was_used_longest_ago_and_nothing_of_the_users(compiled, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3 * 1032)
    for age, name in enumerate("abc"):
        cache.cubin(name * 1000, "sm_80")
        os.utime(cache._path(name * 1000, "sm_80"), (age, age))
    (notes := cache.folder() / "notes.bin").write_bytes(bytes(10_000))
    os.utime(notes, (0, 0))
    cache.cubin("a" * 1000, "sm_80")
    cache.cubin("d" * 1000, "sm_80")
    assert [name for name in "abcd" if cache.find(name * 1000, "sm_80")] == ["a", "c", "d"]
    assert notes.exists()


def test_an_entry_that_another_is_compiling_is_awaited_but_not_for_ever(compiled, monkeypatch):
    with claimed(cache._path("x", "sm_80")), claimed(cache._path("y", "sm_80")):
        threading.Timer(0.05, cache.store, ("x", "sm_80", b"theirs")).start()
        assert cache.cubin("x", "sm_80") == b"theirs"
        monkeypatch.setattr(cache, "PATIENCE", 0.05)
        assert cache.cubin("y", "sm_80") == b"y"
    assert compiled == ["y"]


def test_no_process_waits_for_another_that_cannot_save_the_entry(compiled, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    with claimed(cache._path("x", "sm_80")):
        assert cache.try_cubin("x", "sm_80") == b"x"
