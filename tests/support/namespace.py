"""A network namespace that has only loopback, so that no peer's broadcast can leave a test."""

import ctypes
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from support.needs import need

_CLONE_NEWNET = 0x40000000


@contextmanager
def loopback_only():
    """Move this thread into a new namespace. The threads and processes that it starts follow."""
    own = Path("/proc/thread-self/ns/net")
    need(own.exists() and shutil.which("ip"), "needs Linux and iproute2")
    libc = ctypes.CDLL(None)
    with own.open() as original:
        need(libc.unshare(_CLONE_NEWNET) == 0, "needs root, to make a network namespace")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(original.fileno(), _CLONE_NEWNET) == 0
