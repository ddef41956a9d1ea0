"""The sweep: tunes shapes one after another and saves the results as it goes."""

import os
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

from gemm.api.entry import entry as entry_point
from gemm.api.plan import Plan, plan, plan_for
from gemm.dispatch import choice, tuned
from gemm.dispatch.request import Request
from gemm.dispatch.shape import Shape
from gemm.kernels.gpu import Gpu
from gemm.runtime.device import Device, get_device
from gemm.tuning.rig import Rig
from gemm.tuning.search import Outcome, configs_for, search

# Saving rewrites the whole file. So that a sweep stays linear, results wait until they are this share of the file's
# entries, or until saving would take this share of the time since the last save.
SHARE_OF_ENTRIES, SHARE_OF_TIME = 0.01, 0.05

Peer = Callable[[Rig], float]  # microseconds of another library on the rig's problem


@entry_point
def tune(
    m: int,
    n: int,
    k: int,
    *,
    exhaustive: bool = False,
    budget: float | None = None,
    output: str | os.PathLike[str] | None = None,
    **problem: Any,
) -> Plan:
    """Times the candidates for a problem, given as for `gemm.plan`, and returns the winner's plan.

    The result is saved to `output`, or to the user's tuning file, and `matmul` and `plan` use it from then on. With
    `tile` or `split_k` the search stays within them and nothing is saved. `budget` is in seconds.
    """
    if problem.get("arch") is not None:
        raise ValueError("tuning needs the GPU itself: leave arch out")
    device, deadline = get_device(problem.get("device")), deadline_for(budget)
    untuned = plan(m, n, k, **problem)
    request = Request.of(**{name: problem[name] for name in Request._fields if name in problem})
    storage = untuned.storage
    if not storage.problem.flops:
        return untuned
    shape = Shape.of(storage.problem, request.precision)
    if request.tile is None and request.split_k is None:
        list(sweep([shape], device, output, exhaustive, deadline, again=True))
        return plan(m, n, k, **problem)
    with device:
        winner = search(Rig(device), shape, configs_for(shape, device.gpu, exhaustive, request), deadline).winner
    epilogue = problem.get("epilogue"), problem.get("epilogue_args", ())
    return plan_for(storage, request.exactly(winner), device.gpu, device, *epilogue)


def deadline_for(budget: float | None) -> float:
    if budget is not None and not budget > 0:
        raise ValueError(f"budget must be a positive number of seconds, not {budget!r}")
    return time.monotonic() + (budget or float("inf"))


def sweep(
    shapes: Sequence[Shape],
    device: Device,
    output: str | os.PathLike[str] | None = None,
    exhaustive: bool = False,
    deadline: float = float("inf"),
    again: bool = False,
    peer: Peer | None = None,
) -> Generator[tuned.Entry, None, None]:
    """Yields each shape's entry, new or already in the file, until the deadline. Shapes must be their own keys."""
    gpu, wanted = device.gpu, "exhaustive" if exhaustive else "pruned"
    path = Path(output) if output is not None else tuned.default_path(gpu.name)
    saver = _Saver(path, gpu.name)  # a file that cannot be written fails now, not after the first search
    with device:
        rig = Rig(device)
    try:
        for number, shape in enumerate(shapes):
            entry = saver.table.entries.get(shape)
            usable = entry is not None and _is_usable(entry, shape, gpu)
            if again or not (entry and usable and tuned.thoroughness(entry) >= tuned.SEARCHES.index(wanted)):
                if number and time.monotonic() > deadline:
                    return
                with device:
                    outcome = search(rig, shape, configs_for(shape, gpu, exhaustive), deadline)
                    new = _entry(shape, outcome, wanted, peer(rig) if peer else None)
                saver.add(shape, new, overrule=outcome.complete or (entry is not None and not usable))
            yield saver.table.entries[shape]
    finally:
        saver.save()


class _Saver:
    """A tuning file with the entries that have yet to reach it."""

    def __init__(self, path: Path, gpu: str) -> None:
        self._path, self._gpu = path, gpu
        self._waiting: dict[bool, list[tuned.Entry]] = {False: [], True: []}  # by whether they overrule
        self._write()

    def add(self, shape: Shape, entry: tuned.Entry, overrule: bool) -> None:
        self._waiting[overrule].append(entry)
        if overrule or tuned.supersedes(entry, self.table.entries.get(shape)):
            self.table.entries[shape] = entry
        count = sum(map(len, self._waiting.values()))
        if count >= SHARE_OF_ENTRIES * len(self.table.entries) or time.monotonic() >= self._due:
            self._write()

    def save(self) -> None:
        if any(self._waiting.values()):
            self._write()

    def _write(self) -> None:
        start, (entries, overruling) = time.monotonic(), self._waiting.values()
        self._waiting = {False: [], True: []}
        self.table = tuned.update(self._path, self._gpu, entries, overruling)
        self._due = start + (time.monotonic() - start) / SHARE_OF_TIME
        tuned.use(self.table)


def _is_usable(entry: tuned.Entry, shape: Shape, gpu: Gpu) -> bool:
    try:
        choice.config_of(entry, shape.storage.problem, gpu, shape.precision)
    except (TypeError, ValueError):
        return False
    return True


def _entry(shape: Shape, outcome: Outcome, depth: str, peer: float | None) -> tuned.Entry:
    winner = outcome.winner
    by_tile: dict[str, float] = {}
    for config in sorted(outcome.times, key=outcome.times.__getitem__):
        by_tile.setdefault(str(config.tile), round(outcome.times[config], 2))
    return {
        **{name: value for name, value in shape.columns.items() if value},
        "tile": str(winner.tile),
        "split_k": winner.split_k,
        "arithmetic": winner.precision,
        "search": depth if outcome.complete else "partial",
        "microseconds": round(outcome.times[winner], 2),
        "default_microseconds": round(outcome.times[outcome.default], 2),
        **({"cublas_microseconds": round(peer, 2)} if peer else {}),
        "by_tile": by_tile,
    }


def merge(paths: Sequence[Path], output: Path) -> tuned.Table:
    """Adds the files' entries to `output`. All must be for one GPU model."""
    tables = [tuned.read(path) for path in paths]
    for table in tables:
        if table.gpu != tables[0].gpu:
            raise ValueError(
                f"{tables[0].path} is for {tables[0].gpu} and {table.path} for {table.gpu}: merge one model at a time"
            )
    return tuned.update(output, tables[0].gpu, [entry for table in tables for entry in table.entries.values()])
