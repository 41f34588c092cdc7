"""The bytes of one watched file: its kind, its complete lines, and checksums of its start.

A file has only grown if it still starts with exactly the bytes that were read before. Names,
sizes and inodes cannot show that, because all of them recur when a file is replaced.
"""

import gzip
import io
import os
import re
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Literal, NamedTuple

from sensegate_edge.formats.document import MAX_BYTES
from sensegate_edge.formats.files import is_gzipped

FileKind = Literal["log", "table", "document"]

# Rotation adds to a name, as in a.jsonl.1, a.log-20240131 and a.log.2.gz.
# Suricata's eve.json and Zeek's conn.json are logs too.
_LOG_NAME = re.compile(
    r"(.*?\.(jsonl|ndjson|log)|(eve|conn)([._-]\d[\d.:_T-]*)?\.json)(?=$|\.|-\d)",
    re.IGNORECASE | re.DOTALL,
)
_TABLE_NAME = re.compile(r".*?\.(csv|tsv|dat)(?=$|\.|-\d)", re.IGNORECASE | re.DOTALL)
_BLOCK_BYTES = 256 * 1024
_TAIL_BYTES = 64 * 1024


def kind_of(path: Path | str) -> FileKind:
    """How a file is read, which its name decides."""
    name = str(path).rpartition(os.sep)[2]
    if _LOG_NAME.match(name):
        return "log"
    return "table" if _TABLE_NAME.match(name) else "document"


def unrotated(path: str) -> str:
    """The path without what log rotation has added to its name."""
    start = path.rfind(os.sep) + 1
    name = _LOG_NAME.match(path, start) or _TABLE_NAME.match(path, start)
    return path[: name.end()] if name else path


class Prefix(NamedTuple):
    """Identifies the first `length` bytes of a file."""

    length: int = 0
    checksum: int = 0  # CRC-32
    tail_checksum: int = 0  # of its last bytes alone, which is quick to check in a large file


class Content:
    """An open file, decompressed if its name ends in .gz. A rename or removal does not affect it.

    Reading raises OSError, or EOFError or zlib.error for a damaged gzip file.
    """

    def __init__(self, path: Path) -> None:
        self.is_compressed = is_gzipped(path)
        with ExitStack() as opened:
            file = opened.enter_context(path.open("rb", buffering=0))
            self.descriptor = file.fileno()
            self._file = (
                opened.enter_context(gzip.GzipFile(fileobj=file)) if self.is_compressed else file
            )
            self.close = opened.pop_all().close

    def read(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size)

    def section(self, start: int, end: int) -> IO[bytes]:
        """A stream of these bytes, with a position of its own."""
        return io.BufferedReader(_Section(self, start, end), 64 * 1024)

    def last_line(self) -> tuple[int, bytes]:
        """The file's length, and what follows its last line break, up to a message's limit."""
        length = self._file.seek(0, io.SEEK_END)
        for size in (4096, MAX_BYTES + 1):
            tail = self.read(max(length - size, 0), min(size, length))
            if (at := max(tail.rfind(b"\n"), tail.rfind(b"\r"))) >= 0:
                return length, tail[at + 1 :]
        return length, tail

    def prefix(self, length: int, known: Prefix) -> Prefix:
        """The checksums of the first `length` bytes, given those of a shorter prefix."""
        checksum = known.checksum
        for start in range(known.length, length, _BLOCK_BYTES):
            checksum = zlib.crc32(self.read(start, min(_BLOCK_BYTES, length - start)), checksum)
        return Prefix(length, checksum, self._tail_checksum(length))

    def starts_with(self, prefix: Prefix, quick: bool) -> bool:
        """With `quick`, only the last 64 KiB of the prefix are compared."""
        if self._tail_checksum(prefix.length) != prefix.tail_checksum:
            return False
        return quick or self.prefix(prefix.length, Prefix()) == prefix

    def _tail_checksum(self, end: int) -> int:
        return zlib.crc32(self.read(max(end - _TAIL_BYTES, 0), min(_TAIL_BYTES, end)))


class _Section(io.RawIOBase):
    def __init__(self, content: Content, start: int, end: int) -> None:
        self._content, self._position, self._end = content, start, end

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._content.read(self._position, min(len(buffer), self._end - self._position))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
