"""On and off, for the whole process: what gemm.torch, gemm.jax and gemm.cupy have in common."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Switch:
    def __init__(self, turn: Callable[[bool], None]) -> None:
        """`turn` is told whether it is to be on, at each change. If that fails, it stays off."""
        self.reasons: set[object] = set()  # for it to be on
        self._turn, self._lock = turn, threading.RLock()

    def enable(self) -> None:
        """Sends the framework's float32 products through gemm, in every thread of the process."""
        self._add(self)

    def disable(self) -> None:
        """Undoes `enable`. It stays on while any `enabled` block is open."""
        self._remove(self)

    def is_enabled(self) -> bool:
        return bool(self.reasons)

    @contextmanager
    def enabled(self) -> Iterator[None]:
        """It is on while this block, or another in any thread, is open."""
        self._add(block := object())
        try:
            yield
        finally:
            self._remove(block)

    def refresh(self) -> None:
        """Tells `turn` the present state again."""
        with self._lock:
            self._turn(self.is_enabled())

    def _add(self, reason: object) -> None:
        with self._lock:
            if not self.reasons:
                self._turn(True)
            self.reasons.add(reason)

    def _remove(self, reason: object) -> None:
        with self._lock:
            self.reasons.discard(reason)
            if not self.reasons:
                self._turn(False)
