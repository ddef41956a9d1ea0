"""Brings a call's arrays, of whatever frameworks, onto one device and one stream."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from gemm.calls.call import Call
from gemm.runtime import streams
from gemm.runtime.device import Device, get_device
from gemm.runtime.framework import POINTERS
from gemm.runtime.view import View


class Site(NamedTuple):
    """Where a call runs, and its arrays as seen there."""

    device: Device
    stream: int
    views: dict[str, View]
    kept: list[object]  # what must outlive the stream's work, if the allocator would not see to that

    @property
    def pointers(self) -> dict[str, int]:
        return {name: view.pointer for name, view in self.views.items()}


@contextmanager
def borrowed(call: Call) -> Iterator[Site]:
    """The call's device arrays, ready on the stream that it names or else on its first array's.

    Arrays of the first one's framework follow that framework's rules for streams. The others are waited for, and kept
    until the stream is done with them. Bare pointers are the caller's care.
    """
    leader, framework = call.leader, call.framework
    first = framework.view(call.arrays[leader], leader, call.stream)
    device, current = get_device(first.device), first.stream or 0
    stream = current if call.stream is None else call.stream
    views, strangers = {}, {}
    for name, x in call.arrays.items():
        own = call.frameworks[name]
        view = views[name] = first if name == leader else own.view(x, name, stream)
        if view.device != device.index:
            raise ValueError(f"{leader} is on GPU {device.index} and {name} on GPU {view.device}: move one")
        # A view may be of a copy that the framework made just now, on its current stream.
        if own is not POINTERS and not (own is framework and own.orders_memory and view.owner is x):
            strangers[name] = view
    site = Site(device, stream, views, list(strangers.values()))
    elsewhere = stream != current and framework is not POINTERS
    with device, framework.using(device.index, stream) if elsewhere else nullcontext():
        for view in strangers.values():
            if view.stream is not None:
                streams.order(view.stream, stream)
        yield site
        if "out" in strangers and (owner := strangers["out"].stream) is not None:
            streams.order(stream, owner)
        if strangers or elsewhere:
            streams.hold((site.kept, call.arrays), stream, device)
