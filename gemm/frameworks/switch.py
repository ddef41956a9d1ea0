"""On and off, for the whole process: what gemm.torch, gemm.jax and gemm.cupy have in common."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gemm.dispatch.request import DEFAULT, INVARIANT, Request
from gemm.errors import flag


class Switch:
    def __init__(self, turn: Callable[[Request | None], None]) -> None:
        """`turn` is told each new `request`. If it fails, nothing changes."""
        self.request: Request | None = None  # what routed products ask for; None while it is off
        self._reasons: dict[object, bool] = {}  # for it to be on, and whether each wants batch invariance
        self._turn, self._lock = turn, threading.RLock()

    def enable(self, *, batch_invariant: bool = False) -> None:
        """Sends the framework's float32 products through gemm, in every thread of the process."""
        self._set(self, flag("batch_invariant", batch_invariant))

    def disable(self) -> None:
        """Undoes `enable`. It stays on while any `enabled` block is open."""
        self._set(self, None)

    def is_enabled(self) -> bool:
        return self.request is not None

    @contextmanager
    def enabled(self, *, batch_invariant: bool = False) -> Iterator[None]:
        """It is on while this block, or another in any thread, is open. Likewise it is batch-invariant."""
        self._set(block := object(), flag("batch_invariant", batch_invariant))
        try:
            yield
        finally:
            self._set(block, None)

    def refresh(self) -> None:
        """Tells `turn` the present state again."""
        with self._lock:
            self._turn(self.request)

    def _set(self, reason: object, batch_invariant: bool | None) -> None:
        """None takes the reason away."""
        with self._lock:
            reasons = {key: x for key, x in (self._reasons | {reason: batch_invariant}).items() if x is not None}
            if (request := INVARIANT if any(reasons.values()) else DEFAULT if reasons else None) is None:
                self._reasons, self.request = reasons, None
            if request is None or request is not self.request:
                self._turn(request)
            self._reasons, self.request = reasons, request
