"""Device time from replays of CUDA graphs, which leave the host's launch cost out."""

import statistics
import weakref
from collections.abc import Callable, Sequence

from cuda.bindings import driver

from gemm.runtime.device import Device, checked

ROTATED_BYTES = 200 << 20  # several times any L2
MAX_COPIES = 32
MAX_REPLAYS = 15


def copies_for(size: int) -> int:
    """How many sets of operands of `size` bytes to rotate through, so that repeats do not come from cache."""
    return max(1, min(MAX_COPIES, round(ROTATED_BYTES / max(size, 1))))


class Timer:
    """Owns the stream on which the timed calls must enqueue their work. The device's context must be current."""

    def __init__(self, device: Device) -> None:
        self.stream = int(checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        self._events = [checked(driver.cuEventCreate(0)) for _ in range(MAX_REPLAYS + 1)]
        weakref.finalize(self, _destroy, device, self.stream, self._events).atexit = False

    def microseconds(self, calls: Sequence[Callable[[], object]], replays: int = 3) -> float:
        """The median time of one call. The calls must have run before, so that nothing compiles or allocates."""
        checked(driver.cuStreamBeginCapture(self.stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            for call in calls:
                call()
        finally:
            graph = checked(driver.cuStreamEndCapture(self.stream))
        runnable = checked(driver.cuGraphInstantiate(graph, 0))
        events = self._events[: replays + 1]
        try:
            for event in events:  # the first replay warms up, and hides the launch of the second
                checked(driver.cuGraphLaunch(runnable, self.stream))
                checked(driver.cuEventRecord(event, self.stream))
            self.wait()
        finally:
            driver.cuGraphExecDestroy(runnable)
            driver.cuGraphDestroy(graph)
        times = [checked(driver.cuEventElapsedTime(events[i], events[i + 1])) for i in range(replays)]
        return 1e3 * float(statistics.median(times)) / len(calls)

    def wait(self) -> None:
        checked(driver.cuStreamSynchronize(self.stream))


def _destroy(device: Device, stream: int, events: list[object]) -> None:
    with device:
        driver.cuStreamDestroy(stream)
        for event in events:
            driver.cuEventDestroy(event)
