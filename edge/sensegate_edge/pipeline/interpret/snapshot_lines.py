"""Writes and reads the optional lines, each a label and JSON, that start the stage's snapshot."""

from collections.abc import Sequence

import orjson


def write_line(label: bytes, rows: Sequence[object]) -> bytes:
    """One line, or nothing if there are no rows."""
    return label + orjson.dumps(rows) + b"\n" if rows else b""


def split_line(label: bytes, snapshot: bytes) -> tuple[bytes, bytes]:
    """The first line's JSON, and the rest. The JSON is empty if that line lacks the label."""
    if not snapshot.startswith(label):
        return b"", snapshot
    line, _, rest = snapshot.removeprefix(label).partition(b"\n")
    return line, rest
