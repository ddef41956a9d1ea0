"""Device time from replays of CUDA graphs, which leave the host's launch cost out."""

import statistics
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

from cuda.bindings import driver

from gemm.runtime.calling import checked
from gemm.runtime.device import Device

ROTATED_BYTES = 200 << 20  # several times any L2
MAX_COPIES = 16
REPLAYS = 3

Calls = Sequence[Callable[[], object]]


def copies_for(size: int) -> int:
    """How many sets of operands of `size` bytes to rotate through, so that repeats do not come from cache."""
    return max(1, min(MAX_COPIES, round(ROTATED_BYTES / max(size, 1))))


def repeated(calls: Calls, flops: int) -> list[Callable[[], object]]:
    """Enough calls for one graph that the gap between replays hardly counts."""
    return list(calls) * (1 if flops > 5e10 else max(4 // len(calls), 1))


class Timer:
    """Timed calls must enqueue their work on `stream`. The device's context must be current."""

    def __init__(self, device: Device) -> None:
        self.stream, self._events = _stream_and_events(device)

    def microseconds(self, calls: Calls) -> float:
        """The median time of one call. The calls must have run before, so that nothing compiles or allocates."""
        checked(driver.cuStreamBeginCapture(self.stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            for call in calls:
                call()
        finally:
            graph = checked(driver.cuStreamEndCapture(self.stream))
        runnable = checked(driver.cuGraphInstantiate(graph, 0))
        try:
            for event in self._events:  # the first replay warms up, and hides the launch of the second
                checked(driver.cuGraphLaunch(runnable, self.stream))
                checked(driver.cuEventRecord(event, self.stream))
            checked(driver.cuStreamSynchronize(self.stream))
        finally:
            driver.cuGraphExecDestroy(runnable)
            driver.cuGraphDestroy(graph)
        times = [checked(driver.cuEventElapsedTime(*pair)) for pair in pairwise(self._events)]
        return 1e3 * float(statistics.median(times)) / len(calls)

    def once(self, call: Callable[[], object]) -> float:
        """The microseconds of a single run, roughly."""
        start, end = self._events[:2]
        checked(driver.cuEventRecord(start, self.stream))
        call()
        checked(driver.cuEventRecord(end, self.stream))
        checked(driver.cuEventSynchronize(end))
        return 1e3 * float(checked(driver.cuEventElapsedTime(start, end)))


@cache
def _stream_and_events(device: Device) -> tuple[int, list[Any]]:
    """Kept for good: memory may still be freed on the stream after a timer is gone."""
    stream = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
    return int(stream), [checked(driver.cuEventCreate(0)) for _ in range(REPLAYS + 1)]
