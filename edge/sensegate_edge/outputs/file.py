"""The file output, which appends readings to one file and alerts to another."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from sensegate_edge.core.alerts import ReleasedAlert
from sensegate_edge.core.readings import Released
from sensegate_edge.formats.encoders import FormatName
from sensegate_edge.formats.encoders.alert_json import encode_alert
from sensegate_edge.inputs import InputSettings
from sensegate_edge.inputs.file import FileInputSettings
from sensegate_edge.outputs import OutputContext
from sensegate_edge.outputs.subscriber import Subscriber, SubscriberSettings
from sensegate_edge.pipeline.delivery.output import Batch, Refusal

_LINES_PER_WRITE = 128  # a larger block would need fresh pages from the kernel each time


@dataclass(frozen=True, kw_only=True)
class FileOutputSettings(SubscriberSettings):
    """An `[[output]]` with `type = "file"`."""

    path: Path
    """The file to append to. It may be rotated."""
    format: FormatName = "jsonl"
    """The format of each line."""
    alert_path: Path | None = None
    """The file for alerts. By default it is beside `path`, and ends in `.alerts.jsonl`."""

    kind: ClassVar[str] = "file"

    @property
    def waits_for_commit(self) -> bool:
        return True  # one write for each commit spares the flash

    @property
    def destination(self) -> str:
        return str(self.path.absolute())

    @property
    def alert_file(self) -> Path:
        """`alert_path`, or else its default."""
        return self.alert_path or self.path.with_suffix(".alerts.jsonl")

    def feeds(self, source: InputSettings) -> bool:
        """Whether a file input would read what this output writes."""
        ours = (self.path, self.alert_file)
        return isinstance(source, FileInputSettings) and any(map(source.matches, ours))

    def open(self, context: OutputContext) -> "FileOutput":
        return FileOutput(self)


class FileOutput:
    """Appends each batch to its file, and syncs it to disk. A file refuses nothing."""

    def __init__(self, settings: FileOutputSettings) -> None:
        self._path = settings.path
        self._alert_path = settings.alert_file
        self._subscriber = Subscriber(settings)
        self._header, encoding = b"", self._subscriber.format
        if not encoding.closing:  # what opens a document that never closes is the file's header
            self._header, self._subscriber.format = encoding.opening, encoding._replace(opening=b"")

    async def write(self, batch: Batch[Released]) -> Sequence[Refusal]:
        documents = self._subscriber.documents(self._subscriber.adapt(batch.releases))
        if lines := await asyncio.to_thread(list, documents):
            await asyncio.to_thread(_append, self._path, lines, self._header)
        return ()

    async def alert(self, batch: Batch[ReleasedAlert]) -> Sequence[Refusal]:
        await asyncio.to_thread(_append, self._alert_path, list(map(encode_alert, batch.releases)))
        return ()

    async def close(self) -> None:
        """Nothing stays open: opening for each batch lets the file be rotated."""


def _append(path: Path, lines: list[bytes], header: bytes = b"") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if _ends_mid_line(path):
        lines.insert(0, b"")  # a line torn by a crash must not swallow the next
    size = path.stat().st_size if path.is_file() else 0
    try:
        with open(path, "ab", opener=_open_without_waiting) as file:
            if not size:
                file.write(header)
            file.writelines(
                b"\n".join([*lines[at : at + _LINES_PER_WRITE], b""])
                for at in range(0, len(lines), _LINES_PER_WRITE)
            )
            file.flush()
            if path.is_file():  # a pipe or a terminal cannot be synced
                os.fsync(file.fileno())
    except OSError:
        # On a full disk, half a line could be read as another value. All is written again later.
        with suppress(OSError):
            if path.is_file() and path.stat().st_size > size:
                os.truncate(path, size)
        raise


def _open_without_waiting(path: str, flags: int) -> int:
    """Opening a pipe that nobody reads would otherwise block for ever."""
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666)
    os.set_blocking(descriptor, True)
    return descriptor


def _ends_mid_line(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"\n"
