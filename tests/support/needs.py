import os

import pytest


def need(present, reason):
    """Skip on a bare machine. In CI everything must run, so there it fails."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
