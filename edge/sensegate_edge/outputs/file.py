"""Appends to a file."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from sensegate_edge.alerts import ReleasedAlert
from sensegate_edge.formats.encoders import FormatName, open_format
from sensegate_edge.formats.encoders.alerts import encode_alert
from sensegate_edge.outputs import Batch, OutputSettings
from sensegate_edge.readings import Released
from sensegate_edge.site import Site


@dataclass(frozen=True, kw_only=True)
class FileOutputSettings(OutputSettings):
    path: Path
    format: FormatName = "jsonl"
    alert_path: Path | None = None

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
        self._alert_path = settings.alert_path or settings.path.with_suffix(".alerts.jsonl")
        self._format = open_format(settings.format)

    async def write(self, batch: Batch[Released]) -> None:
        await asyncio.to_thread(_append, self._path, list(map(self._format.encode, batch.releases)))

    async def alert(self, batch: Batch[ReleasedAlert]) -> None:
        await asyncio.to_thread(_append, self._alert_path, list(map(encode_alert, batch.releases)))

    async def close(self) -> None:
        """Nothing stays open: opening for each batch lets the file be rotated."""


def _append(path: Path, lines: list[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if _ends_mid_line(path):
        lines.insert(0, b"")  # a line torn by a crash must not swallow the next
    with path.open("ab") as file:
        file.write(b"\n".join(lines) + b"\n")
        file.flush()
        if path.is_file():  # a pipe or a terminal cannot be synced
            os.fsync(file.fileno())


def _ends_mid_line(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() != b"\n"
