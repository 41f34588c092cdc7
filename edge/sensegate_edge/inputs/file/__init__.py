"""The file input: it polls a folder, follows files as they grow, and never changes one."""

import glob
import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from math import nan
from pathlib import Path
from typing import ClassVar

from sensegate_edge.core.timestamps import DateOrder
from sensegate_edge.formats.recording import Recording
from sensegate_edge.inputs.file.progress import Listing, Signature
from sensegate_edge.inputs.file.watcher import FileWatcher
from sensegate_edge.inputs.polling import PolledInputSettings
from sensegate_edge.pipeline.context import AgentContext


@dataclass(frozen=True, kw_only=True)
class FileInputSettings(PolledInputSettings):
    path: Path
    """A folder, a file, or a pattern such as "logs/*.jsonl*"."""
    topic: str | None = None
    """The topic of the messages. By default it is the file's name, up to its first dot."""
    date_order: DateOrder | None = None
    """For dates such as 01/02/2024: day-first or month-first, if the file does not say."""

    brings_places: ClassVar[bool] = True  # in a table's columns

    def open(self, context: AgentContext) -> FileWatcher:
        recording = Recording(
            context.zone, nan, self.topic, date_order=self.date_order, skips_bad_rows=True
        )
        return FileWatcher(self.path, self.list_files, recording, self.poll_seconds, context)

    def matches(self, path: Path) -> bool:
        """Whether this input would read a file at that path."""
        return path.absolute().match(self._pattern())

    def list_files(self) -> Listing:
        """The matching files, in the order of their names. Raises OSError if the folder fails."""
        # glob hides errors, and an unreadable folder must not pass for an empty one.
        if not self.path.is_file():
            with suppress(FileNotFoundError):
                os.scandir(self.path if self.path.is_dir() else self.path.parent).close()
        listing: Listing = {}
        for path in sorted(glob.glob(self._pattern(), recursive=True)):  # noqa: PTH207
            try:
                found = os.stat(path)  # noqa: PTH116  Path objects would double the cost
            except OSError:
                listing[path] = None
            else:
                if stat.S_ISREG(found.st_mode):
                    listing[path] = Signature.of(found)
        return listing

    def _pattern(self) -> str:
        path = self.path.absolute()
        if path.is_dir():
            return f"{glob.escape(str(path))}/*"
        return glob.escape(str(path)) if path.exists() else str(path)
