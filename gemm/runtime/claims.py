"""Locks by name among the processes of one machine.

A lock is a name in Linux's abstract socket space, on which nothing listens. So it needs no writable folder, works with
a cache on any file system, and ends with the process that held it.
"""

import errno
import hashlib
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def claimed(name: object) -> Iterator[bool]:
    """False if another holds it. Where the system allows no such lock, everyone gets it."""
    with ExitStack() as stack:
        try:
            lock = stack.enter_context(socket.socket(socket.AF_UNIX))
            lock.bind(f"\0gemm-{hashlib.sha256(os.fsencode(str(name))).hexdigest()}")
            mine = True
        except OSError as error:
            mine = error.errno != errno.EADDRINUSE
        yield mine
