"""Runs a call wherever its arrays are, and makes the Replay that serves the next one like it."""

from functools import partial

from gemm.calls.call import Call
from gemm.calls.host import run_on_host
from gemm.calls.site import Site, borrowed
from gemm.fusion.lowering import word
from gemm.fusion.tracing import scalar_type
from gemm.runtime.binding import Allocating, Binding, bind
from gemm.runtime.framework import POINTERS, Array
from gemm.runtime.replay import Replay


def execute(call: Call) -> tuple[Array, Replay | None]:
    out = call.arrays.get("out")
    if call.is_on_host():
        values = run_on_host(call)
        result, replay = call.framework.from_numpy(values) if out is None else out, None
    else:
        with borrowed(call) as site:
            result, replay = run_at(call, site, bind(call.signature(site.views), site.device, call.request))
        result = call.framework.export(result) if out is None else out
    if out is not None:
        call.frameworks["out"].written((out,))
    return result, replay


def run_at(call: Call, site: Site, binding: Allocating) -> tuple[Array, Replay | None]:
    """Gives `out`, or a new array as the framework's `empty` made it."""
    framework, result, pointers = call.framework, call.arrays.get("out"), site.pointers
    if result is None:
        result, pointers["out"] = framework.empty(binding.result, site.device.index, site.stream)
        site.kept.append(result)
    binding.run(framework, call.values(pointers, site.stream))
    return result, replay_of(call, binding, site)


def replay_of(call: Call, binding: Binding, site: Site) -> Replay | None:
    """None for a call that needs the checked path every time."""
    framework, readers = call.framework, {}
    current = framework.current_stream(site.device.index)
    if current is None or (current != site.stream and isinstance(binding, Allocating)):
        return None
    alike = "a" in call.arrays and call.frameworks["a"] is call.frameworks["b"] is framework
    operands = framework.pair_reader(call.arrays["a"], call.arrays["b"]) if alike else None
    for name, x in call.arrays.items():
        if operands and name in ("a", "b"):
            continue
        own = call.frameworks[name]
        if not (own is framework or (own is POINTERS and name != "out")) or not (reader := own.reader(x)):
            return None
        readers[name] = reader
    extras = [
        readers.pop(name) if name in readers else partial(_read_number, scalar_type(x))
        for name, x in call.extras.items()
    ]
    return Replay(binding, framework, operands, readers, extras)


def _read_number(wanted: str | None, x: object) -> int | None:
    return word(x) if (type(x) is float and wanted == "float") or scalar_type(x) == wanted else None
