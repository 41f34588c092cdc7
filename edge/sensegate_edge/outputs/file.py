"""Appends to a file."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from sensegate_edge.formats.encoders import FormatName, open_format
from sensegate_edge.outputs import Batch, OutputSettings
from sensegate_edge.site import Site


@dataclass(frozen=True, kw_only=True)
class FileOutputSettings(OutputSettings):
    path: Path
    format: FormatName = "jsonl"

    # One write for each commit spares the flash.
    waits_for_commit: ClassVar[bool] = True

    @property
    def destination(self) -> str:
        return str(self.path.absolute())

    def open(self, site: Site) -> "FileOutput":
        return FileOutput(self)


class FileOutput:
    def __init__(self, settings: FileOutputSettings) -> None:
        self._path = settings.path
        self._format = open_format(settings.format)

    async def write(self, batch: Batch) -> None:
        lines = b"\n".join(map(self._format.encode, batch.releases)) + b"\n"
        await asyncio.to_thread(self._append, lines)

    async def close(self) -> None:
        """Nothing stays open: opening for each batch lets the file be rotated."""

    def _append(self, lines: bytes) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if self._ends_mid_line():
            lines = b"\n" + lines  # a line torn by a crash must not swallow the next
        with self._path.open("ab") as file:
            file.write(lines)
            file.flush()
            if self._path.is_file():  # a pipe or a terminal cannot be synced
                os.fsync(file.fileno())

    def _ends_mid_line(self) -> bool:
        if not self._path.is_file() or not self._path.stat().st_size:
            return False
        with self._path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read() != b"\n"
