"""Puts the routing rule before JAX's own for dot_general, and keys JAX's caches by whether it is on."""

from functools import cache
from typing import Any

import jax
from jax.interpreters import mlir

from gemm.calls import reports
from gemm.frameworks.jax import private, routing
from gemm.frameworks.switch import Switch

PLATFORM = "cuda"
ON, COUNTING = "on", "counting"

_state = jax.make_user_context(None)  # a program is compiled once for each value, and kept


def _turn(on: bool) -> None:
    if on:
        _register(PLATFORM)
    was_counting = _state.value == COUNTING
    _state.set_global((COUNTING if reports.opened else ON) if on else None)
    if was_counting and private.has_started():
        _await_programs()


def _await_programs() -> None:
    """A GPU runs its programs in order, so one more shows when those before it have ended."""
    with jax.core.eval_context(), jax.set_mesh(None), jax.transfer_guard("allow"):
        jax.block_until_ready([jax.device_put(0, device) + 1 for device in jax.local_devices()])


@cache
def _register(platform: str) -> None:
    """For good, as JAX cannot drop a rule. It is not cacheable because it looks at where its operands come from."""
    original = private.lowering_of(jax.lax.dot_general_p, platform)

    def rule(*arguments: Any, **parameters: Any) -> Any:
        if not (state := _state.value):
            return original(*arguments, **parameters)
        return routing.lower(original, state == COUNTING, *arguments, **parameters)

    mlir.register_lowering(jax.lax.dot_general_p, rule, platform, cacheable=False)


SWITCH = Switch(_turn)
reports.watchers.append(SWITCH.refresh)
