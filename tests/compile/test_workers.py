"""Compiling in other processes, with the real compiler and a catalogue of tiny sources."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gemm.runtime import cache, compiling, nvrtc, workers
from gemm.runtime.claims import claimed

pytestmark = pytest.mark.usefixtures("real_compiler")
TARGET = "sm_80"
PROGRAM = """
import os, sys, time
from gemm.dispatch import catalogue, gpus
from gemm.runtime import compiling

print("main runs", flush=True)
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
count, wanted = int(sys.argv[1]), sys.argv[2:]
sources = [f"__global__ void kernel{i}() {{}}" for i in range(count)]
catalogue.sources = lambda gpu: sources
for name in wanted:
    compiling.provide([f"__global__ void {name}() {{}}"], gpus.typical_gpu("sm_80"))
print("provided", flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def folder(real_compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("GEMM_COMPILE_PROCESSES", raising=False)
    return tmp_path / "cache"


def started(folder, count, *wanted):
    """A program that has waited for those kernels, and runs until its input ends."""
    (script := folder.with_name("program.py")).write_text(PROGRAM)
    command, environment = [sys.executable, script, str(count), *wanted], {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    program = subprocess.Popen(command, env=os.environ | environment, text=True, **pipes)
    assert [program.stdout.readline() for _ in range(2)] == ["main runs\n", "provided\n"]
    return program


def workers_for(folder):
    """Their process ids."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if b"_serve" in (process / "cmdline").read_bytes() and bytes(folder) in (process / "environ").read_bytes():
                found.append(int(process.name))
        except OSError:  # it has ended
            pass
    return found


def soon(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def entries(folder):
    return len(list(folder.glob("*.bin")))


def test_the_second_wait_begins_the_rest_and_says_so_once(folder):
    program = started(folder, 12, "kernel3", "kernel7", "kernel11", "kernel10")
    soon(lambda: entries(folder) == 12 and not workers_for(folder))
    output, errors = program.communicate()
    assert (output, errors.count("\n"), program.returncode) == ("", 1, 0)
    assert "compiling 10 more kernels in the background" in errors


@pytest.mark.parametrize(
    ("wanted", "processes"),
    [(["kernel3"], ""), (["kernel3", "epilogue1", "epilogue2"], ""), (["kernel3", "kernel4"], "0")],
    ids=["one wait", "kernels of its own", "turned off"],
)
def test_other_programs_begin_nothing(folder, wanted, processes, monkeypatch):
    monkeypatch.setenv("GEMM_COMPILE_PROCESSES", processes)
    program = started(folder, 12, *wanted)
    assert not workers_for(folder)
    assert (program.communicate(), entries(folder)) == (("", ""), len(wanted))


def test_ranks_share_the_cpus_that_they_may_use_and_their_workers_end_with_them(folder):
    ranks = [started(folder, 5000, f"kernel{4000 + rank}", f"kernel{4500 + rank}") for rank in range(3)]
    soon(lambda: entries(folder) > 10 and len(workers_for(folder)) == 1)  # of two CPUs, one is left to the programs
    assert os.sched_getaffinity(*workers_for(folder)) == os.sched_getaffinity(ranks[0].pid)
    for rank in ranks:
        rank.communicate()  # which also waits for whoever shares its output
    soon(lambda: not workers_for(folder))
    assert entries(folder) < 4000


def test_workers_pass_over_what_another_process_is_compiling(folder):
    sources = [f"__global__ void kernel{i}() {{}}" for i in range(3)]
    with claimed(cache._path(sources[1], TARGET)) as mine:
        team = workers.Workers(["a mistake", *sources], TARGET)
        soon(lambda: not team.are_running)
        team.dismiss()
    assert mine
    assert compiling.missing(sources, TARGET) == sources[1:2]


@pytest.mark.parametrize("executable", ["", "/no/such/python", "/bin/false"])
def test_with_no_python_to_start_the_process_compiles_by_itself(executable, monkeypatch):
    monkeypatch.setattr(sys, "executable", executable)
    sources = [f"__global__ void kernel{i}() {{}}" for i in range(3)]
    assert list(compiling.compile_all(sources, TARGET)) == sources
    assert cache.find(sources[2], TARGET) == nvrtc.compile_source(sources[2], TARGET).cubin


def test_a_bad_count_of_processes_is_refused(monkeypatch):
    monkeypatch.setenv("GEMM_COMPILE_PROCESSES", "many")
    with pytest.raises(ValueError, match="GEMM_COMPILE_PROCESSES must be a whole number"):
        workers.Workers([""], TARGET)
