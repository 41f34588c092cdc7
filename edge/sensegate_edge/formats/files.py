"""Opens the files of recordings, tables and logs, which may be gzipped."""

import gzip
from io import BufferedReader
from pathlib import Path
from typing import cast


def is_gzipped(path: Path) -> bool:
    """Whether the file's name ends in .gz."""
    return path.suffix.lower() == ".gz"


def open_binary(path: Path) -> BufferedReader:
    """A file's bytes, decompressed if it is gzipped."""
    return cast(BufferedReader, gzip.open(path)) if is_gzipped(path) else path.open("rb")
