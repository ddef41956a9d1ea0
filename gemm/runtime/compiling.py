"""Gets the kernels that a program needs into the cache soon: several at once, and the catalogue ahead of need."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gemm.dispatch import catalogue
from gemm.kernels.gpu import Gpu
from gemm.runtime import cache
from gemm.runtime.workers import Workers

WAITS = 2  # for kernels of the catalogue, at which the rest of it is begun

_waits: dict[str, list[list[str]]] = defaultdict(list)  # by target: the sources of each
_background: dict[str, Workers] = {}
_told = False
_lock = threading.Lock()


def missing(sources: Iterable[str], target: str) -> list[str]:
    return [source for source in dict.fromkeys(sources) if cache.find(source, target) is None]


def compile_all(sources: Sequence[str], target: str) -> Iterator[str]:
    """Puts the sources into the cache, and yields each as it is there. This process starts on the first."""
    workers = Workers(sources[1:], target)
    try:
        for source in sources:
            cache.cubin(source, target)
            yield source
    finally:
        workers.dismiss()


def provide(sources: Iterable[str], gpu: Gpu) -> None:
    """For a call that waits. The slowest to compile should come first."""
    if wanted := missing(sources, gpu.target):
        with _lock:
            _count_wait(wanted, gpu)
        list(compile_all(wanted, gpu.target))


def _count_wait(wanted: list[str], gpu: Gpu) -> None:
    global _told
    target, earlier, waits = gpu.target, _background.get(gpu.target), _waits[gpu.target]
    waits.append(wanted)
    if len(waits) < WAITS or (earlier and earlier.are_running):
        return
    waits[:] = [sources for sources in waits if not set(sources).isdisjoint(catalogue.sources(gpu))]
    if len(waits) < WAITS or waits[-1] is not wanted:
        return
    if earlier:  # they left the work to another program's, which may have ended since
        earlier.dismiss()
    rest = [source for source in missing(catalogue.sources(gpu), target) if source not in wanted]
    _background[target] = Workers(rest, target, background=True)
    if _background[target].were_started and not _told:
        _told = True
        logging.getLogger("gemm").warning(
            "gemm: compiling %d more kernels in the background, to keep in %s; `gemm compile` does that ahead",
            len(rest),
            cache.folder(),
        )
