"""Puts the routing rule before JAX's own for dot_general, and keys JAX's caches by whether it is on."""

from functools import cache
from typing import Any

import jax
from jax.interpreters import mlir

from gemm.calls import reports
from gemm.dispatch.request import DEFAULT, INVARIANT, Request
from gemm.frameworks.jax import private, routing
from gemm.frameworks.switch import Switch

PLATFORM = "cuda"

# While it is on, whether it is batch-invariant and whether it counts. A program is compiled once for each value.
_state = jax.make_user_context(None)


def _turn(request: Request | None) -> None:
    if request:
        _register(PLATFORM)
    was_counting = _state.value and _state.value[1]
    _state.set_global(request and (request.batch_invariant, bool(reports.opened)))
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
        return routing.lower(original, INVARIANT if state[0] else DEFAULT, state[1], *arguments, **parameters)

    mlir.register_lowering(jax.lax.dot_general_p, rule, platform, cacheable=False)


SWITCH = Switch(_turn)
reports.watchers.append(SWITCH.refresh)
