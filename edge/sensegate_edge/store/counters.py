"""Typed records of integers, which the journal saves with each commit.

A record is a dataclass. Its field `name` is stored in the row "name/KEY" of the counters table,
where KEY tells the records of one type apart, or in the row "name" if there is only one.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, TypeVar

Record = TypeVar("Record")


def stored_as(row: str, default: int = 0) -> int:
    """Declare a field whose row has another name than the field."""
    return field(default=default, metadata={"row": row})


@dataclass(slots=True)
class Totals:
    """What the agent has done since its journal was made."""

    messages: int = 0
    readings: int = 0
    rejected: int = 0  # messages and releases that were set aside
    refused: int = 0  # the releases among them
    skipped: int = 0  # messages that have no readings, such as commands
    salvages: int = 0
    starts: int = 0  # including reloads


@dataclass(slots=True)
class Skipped:
    """The messages that `Totals.skipped` counts, by their kind."""

    command: int = stored_as("skipped commands")
    log: int = stored_as("skipped logs")
    bridge: int = stored_as("skipped bridge messages")
    description: int = stored_as("skipped descriptions")
    availability: int = stored_as("skipped availability")
    excluded: int = stored_as("skipped by exclude")


@dataclass(slots=True)
class ModelInUse:
    """The federated model of one task. The key is the task's name."""

    version: int = stored_as("model")  # 0 if there is none


class Counters:
    """Loads each record on first use, and gives the same object from then on."""

    def __init__(self, rows: Mapping[str, int]) -> None:
        self._loaded_rows = dict(rows)
        self._records: dict[tuple[type, str], Any] = {}

    def get(self, kind: type[Record], key: str = "") -> Record:
        """The record of this type and key. Changes to it are saved with the next commit."""
        if (kind, key) not in self._records:
            stored = self._loaded_rows
            rows = _rows_of(kind, key).items()
            values = {name: stored[row] for name, row in rows if row in stored}
            self._records[kind, key] = kind(**values)
        record: Record = self._records[kind, key]
        return record

    def all(self, kind: type[Record]) -> dict[str, Record]:
        """Every record of a type that has keys, by key."""
        prefix = next(iter(_rows_of(kind, "").values())) + "/"
        keys = [row.removeprefix(prefix) for row in self.rows() if row.startswith(prefix)]
        return {key: self.get(kind, key) for key in keys}

    def rows(self) -> dict[str, int]:
        """The present contents of the counters table."""
        return self._loaded_rows | {
            row: int(getattr(record, name))
            for (kind, key), record in self._records.copy().items()  # another thread may add one
            for name, row in _rows_of(kind, key).items()
        }

    @contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        """If the block raises, put every record back as it was."""
        before = Counters(self.rows())
        known = set(self._records)
        try:
            yield
        except BaseException:
            self._records = {key: self._records[key] for key in known}
            for (kind, key), record in self._records.items():
                for name in _rows_of(kind, key):
                    setattr(record, name, getattr(before.get(kind, key), name))
            raise


def _rows_of(kind: Any, key: str) -> dict[str, str]:
    """The row of each field."""
    suffix = key and f"/{key}"
    return {name: row + suffix for name, row in _row_names(kind)}


@cache  # every commit needs them, for every record
def _row_names(kind: Any) -> tuple[tuple[str, str], ...]:
    return tuple((one.name, one.metadata.get("row", one.name)) for one in fields(kind))
