"""Flat records as two arrays, so that everything after reading them is vectorised."""

import math
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensegate_models.network import Floats

Cell = float | int | bool | str | None
Record = Mapping[str, Cell]
Codes = NDArray[np.uint32]

NO_TEXT = 0
# Addresses and times say who and when, and not what was done. All of them get this one code.
IDENTIFIER = 1
_IDENTIFIER = re.compile(
    r"\d{1,3}(\.\d{1,3}){3}|[0-9a-f]{0,4}(:[0-9a-f]{0,4}){2}|([0-9a-f]{2}-){5}"
    r"|\d{1,4}[-/.]\d\d?[-/.]\d\d|.{0,20}\b\d\d?:\d\d\b"
)
_MISSING = frozenset(("", "-", "?", "na", "n/a", "null"))


class Frame(NamedTuple):
    """Both arrays have one row for each name, and one column for each record."""

    names: tuple[str, ...]
    logs: Floats  # the signed log of a finite number, or else NaN
    codes: Codes  # a hash of a text

    @property
    def rows(self) -> int:
        return int(self.logs.shape[1])

    def where(self, rows: NDArray[np.bool_] | NDArray[np.int64] | slice) -> "Frame":
        return Frame(self.names, self.logs[:, rows], self.codes[:, rows])

    def with_names(self, names: Sequence[str]) -> "Frame":
        """A name that it lacks has empty cells."""
        if tuple(names) == self.names:
            return self
        place = {name: at for at, name in enumerate(self.names)}
        order = [place.get(name, -1) for name in names]
        empty = np.full(self.rows, np.nan, np.float32), np.zeros(self.rows, np.uint32)
        logs, codes = (np.vstack(pair)[order] for pair in zip(self[1:], empty, strict=True))
        return Frame(tuple(names), logs, codes)


def frame_of_records(records: Sequence[Record], names: Sequence[str]) -> Frame:
    columns = {name: [record.get(name) for record in records] for name in names}
    return frame_of_columns(columns, len(records))


def frame_of_columns(
    columns: Mapping[str, Sequence[Cell]], rows: int, read: Callable[[str], Cell] = str
) -> Frame:
    """`read` is tried on the text of each column that is not plainly all numbers."""
    numbers = np.empty((len(columns), rows))
    codes = np.zeros(numbers.shape, np.uint32)
    for at, cells in enumerate(columns.values()):
        try:
            numbers[at] = np.array(cells, float)
        except ValueError:
            known = {one: _read(read(one) if isinstance(one, str) else one) for one in set(cells)}
            numbers[at], codes[at] = zip(*map(known.__getitem__, cells), strict=True)
    logs = np.where(np.isfinite(numbers), np.copysign(np.log1p(np.abs(numbers)), numbers), np.nan)
    return Frame(tuple(columns), logs.astype(np.float32), codes)


def joined(frames: Sequence[Frame]) -> Frame:
    """Frames that have the same names, end to end."""
    logs, codes = (np.hstack([frame[part] for frame in frames]) for part in (1, 2))
    return Frame(frames[0].names, logs, codes)


def _read(cell: Cell) -> tuple[float, int]:
    if not isinstance(cell, str):
        return math.nan if cell is None else cell, NO_TEXT
    text = cell.strip().lower()
    if text in _MISSING:
        return math.nan, NO_TEXT
    with suppress(ValueError, OverflowError):
        return float(int(text, 16) if text.startswith("0x") else text), NO_TEXT
    return math.nan, IDENTIFIER if _IDENTIFIER.match(text) else zlib.crc32(text.encode()) | 2
