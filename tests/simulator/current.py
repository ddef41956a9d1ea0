"""A framework's current device and stream, which each thread has of its own."""

import threading
from contextlib import contextmanager


class Current(threading.local):
    device = stream = 0

    @contextmanager
    def setting(self, name, value):
        before = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, before)
