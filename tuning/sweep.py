"""The sweep: tunes shapes one after another and saves each result as it is finished."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gemm import dispatch, tuned
from gemm.dispatch import Request
from gemm.hardware import Gpu
from gemm.planning import Plan, plan
from gemm.runtime.device import Device, get_device
from gemm.shape import Shape
from gemm.storage import Storage
from gemm.tuning.rig import Rig
from gemm.tuning.search import Outcome, configs_for, search

Peer = Callable[[Rig], float]  # microseconds of another library on the rig's problem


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
    request = Request.of(problem.get("precision", "float32"), problem.get("tile"), problem.get("split_k"))
    storage: Storage = untuned.storage
    if not storage.problem.flops:
        return untuned
    shape = Shape.of(storage.problem, request.precision)
    if request.tile is None and request.split_k is None:
        list(sweep([shape], device, output, exhaustive, deadline, again=True))
        return plan(m, n, k, **problem)
    with device:
        winner = search(Rig(device), shape, configs_for(shape, device.gpu, exhaustive, request), deadline).winner
    arithmetic: dict[str, Any] = {} if winner.precision == "float32" else {"precision": winner.precision}
    return plan(m, n, k, **{**problem, **arithmetic, "tile": winner.tile, "split_k": winner.split_k})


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
) -> Iterator[tuned.Entry]:
    """Yields each shape's entry, new or already in the file, until the deadline. Shapes must be their own keys."""
    gpu, wanted = device.gpu, "exhaustive" if exhaustive else "pruned"
    path = Path(output) if output is not None else tuned.default_path(gpu.name)
    table = tuned.update(path, gpu.name, [])  # a file that cannot be written fails now, not after the first search
    with device:
        rig = Rig(device)
    for number, shape in enumerate(shapes):
        entry = table.entries.get(shape)
        if again or not (
            entry and tuned.thoroughness(entry) >= tuned.SEARCHES.index(wanted) and _is_usable(entry, shape, gpu)
        ):
            if number and time.monotonic() > deadline:
                return
            with device:
                outcome = search(rig, shape, configs_for(shape, gpu, exhaustive), deadline)
                entry = _entry(shape, outcome, wanted, peer(rig) if peer else None)
            stale = shape in table.entries and not _is_usable(table.entries[shape], shape, gpu)
            table = tuned.update(path, gpu.name, [entry], overrule=stale or outcome.complete)
        tuned.use(table)
        yield table.entries[shape]


def _is_usable(entry: tuned.Entry, shape: Shape, gpu: Gpu) -> bool:
    try:
        dispatch.config_of(entry, shape.storage.problem, gpu, shape.precision)
    except (TypeError, ValueError):
        return False
    return True


def _entry(shape: Shape, outcome: Outcome, depth: str, peer: float | None) -> tuned.Entry:
    winner = outcome.winner
    by_tile: dict[str, float] = {}
    for config in sorted(outcome.times, key=outcome.times.__getitem__):
        by_tile.setdefault(str(config.tile), round(outcome.times[config], 2))
    return {
        **{name: value for name, value in asdict(shape).items() if value},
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
