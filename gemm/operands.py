"""Brings a call's arrays, of whatever kinds, onto one device and one stream."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from numbers import Real
from typing import Any, NamedTuple

from gemm.arrays import KINDS, DeviceArray, Kind, kind_of
from gemm.runtime import streams
from gemm.runtime.device import Device, get_device

FLOAT32_MAX = 3.4028234663852886e38

Arrays = dict[str, Any]  # by the name that errors use


class Site(NamedTuple):
    """Where a call runs, whose allocator serves it, and its arrays as seen there."""

    kind: Kind
    like: Any
    device: Device
    stream: int
    views: dict[str, DeviceArray]
    kept: list[Any]  # what must outlive the stream's work, if the allocator would not see to that


def given(**arrays: Any) -> Arrays:
    return {name: x for name, x in arrays.items() if x is not None}


def coefficients(alpha: Any, beta: Any, has_c: bool) -> tuple[float, float]:
    if beta is None:
        beta = 1.0 if has_c else 0.0
    if type(alpha) is not float or type(beta) is not float:
        if not (isinstance(alpha, Real) and isinstance(beta, Real)):
            raise TypeError(f"alpha and beta must be real numbers, not {alpha!r} and {beta!r}")
        alpha, beta = float(alpha), float(beta)
    if FLOAT32_MAX < abs(alpha) < float("inf") or FLOAT32_MAX < abs(beta) < float("inf"):
        raise ValueError(f"alpha and beta must fit float32, not {alpha!r} and {beta!r}")
    if beta and not has_c:
        raise ValueError(f"beta is {beta}, but there is no c: pass c=out to add to what out holds")
    return alpha, beta


def are_on_host(arrays: Arrays) -> bool:
    places = {kind_of(x, name).is_on_host(x): name for name, x in reversed(arrays.items())}
    if len(places) > 1:
        host, device = places[True], places[False]
        raise TypeError(f"{host} is on the host and {device} is on a GPU: {KINDS[type(arrays[host])].to_device}")
    return True in places


def refuse_gradients(arrays: Arrays, where: str) -> None:
    for name, x in arrays.items():
        if kind_of(x, name).tracks_gradient(x):
            raise ValueError(f"{name} requires grad, which {where} would drop: detach it or use torch.no_grad()")


def check_dtype(name: str, x: Any, dtype: str, allowed: Collection[str] = ("float32",)) -> None:
    if dtype not in allowed:
        remedy = f": {KINDS[type(x)].to_float32}" if "float32" in allowed else ""
        raise TypeError(f"{name} is {dtype}, not {' or '.join(allowed)}{remedy}")


@contextmanager
def borrowed(arrays: Arrays, stream: Any) -> Iterator[Site]:
    """Device arrays, ready on the stream given or else on the first array's.

    Arrays of the first one's kind follow their framework's rules for streams. The others are waited for, and kept
    until the stream is done with them.
    """
    (first_name, first), *_ = arrays.items()
    kind, handle = KINDS[type(first)], None if stream is None else streams.handle_of(stream)
    views = {first_name: kind.borrow(first, first_name, handle)}
    device, current = get_device(views[first_name].device), views[first_name].stream or 0
    handle = current if handle is None else handle
    for name, x in arrays.items():
        if name not in views:
            views[name] = KINDS[type(x)].borrow(x, name, handle)
        if views[name].device != device.index:
            raise ValueError(f"{first_name} is on GPU {device.index} and {name} on GPU {views[name].device}: move one")
    # A view may be a copy that the framework made just now, on its current stream.
    strangers = {
        name: view
        for name, view in views.items()
        if KINDS[type(arrays[name])] is not kind or not kind.orders_memory or view.owner is not arrays[name]
    }
    site = Site(kind, first, device, handle, views, list(strangers.values()))
    with device, nullcontext() if handle == current else kind.using(device.index, handle):
        for view in strangers.values():
            if view.stream is not None:
                streams.order(view.stream, handle)
        yield site
        if "out" in strangers and (owner := strangers["out"].stream) is not None:
            streams.order(handle, owner)
        if strangers or handle != current:
            streams.hold((site.kept, arrays), handle, device)
