"""A small columnar data frame for flat records, such as network flows.

Cells are parsed once, into an array of numbers and an array of text hashes, so that all later
work is vectorised. Any cell can be read: one that is neither text nor a finite number is missing.
"""

import math
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensegate_models.federation.fedem import RowIndex
from sensegate_models.network import Floats

Cell = float | int | bool | str | None
Record = Mapping[str, Cell]

# Two hashes are reserved. Every other has its second bit set.
NO_TEXT = 0
IDENTIFIER = 1  # of every address and time, which a model must not learn from
# The start of an IPv4, IPv6 or MAC address, of a date, or of a time of day.
_IDENTIFIER = re.compile(
    r"\d{1,3}(\.\d{1,3}){3}|[0-9a-f]{0,4}(:[0-9a-f]{0,4}){2}|([0-9a-f]{2}-){5}"
    r"|\d{1,4}[-/.]\d\d?[-/.]\d\d|.{0,20}\b\d\d?:\d\d\b"
)
_MISSING = frozenset(("", "-", "?", "na", "n/a", "null"))


class Frame(NamedTuple):
    """Records stored by column. Both arrays have the shape (columns, records).

    Attributes:
        names: The names of the columns.
        logs: Each number's signed log, sign(x) * log(1 + |x|). NaN where there is no number.
        hashes: Each text's CRC-32, or `NO_TEXT` or `IDENTIFIER`.
    """

    names: tuple[str, ...]
    logs: Floats
    hashes: NDArray[np.uint32]

    @property
    def rows(self) -> int:
        """How many records it holds."""
        return int(self.logs.shape[1])

    def select(self, rows: RowIndex) -> "Frame":
        """A frame of some of the records."""
        return Frame(self.names, self.logs[:, rows], self.hashes[:, rows])

    def with_columns(self, names: Sequence[str]) -> "Frame":
        """A frame of just these columns, in this order. One that it lacks has empty cells."""
        if tuple(names) == self.names:
            return self
        index_of = {name: index for index, name in enumerate(self.names)}
        order = [index_of.get(name, -1) for name in names]  # -1 is the empty column added below
        empty = np.full(self.rows, np.nan, np.float32), np.zeros(self.rows, np.uint32)
        logs, hashes = (np.vstack(pair)[order] for pair in zip(self[1:], empty, strict=True))
        return Frame(tuple(names), logs, hashes)


def frame_from_records(records: Sequence[Record], names: Sequence[str]) -> Frame:
    """A frame of the named columns of some records."""
    columns = {name: [record.get(name) for record in records] for name in names}
    return frame_from_columns(columns, len(records))


def frame_from_columns(
    columns: Mapping[str, Sequence[Cell]], rows: int, parse: Callable[[str], Cell] = str
) -> Frame:
    """A frame of columns that each have `rows` cells.

    Args:
        parse: Applied to the text cells of each column that numpy cannot read as numbers.
    """
    numbers = np.empty((len(columns), rows))
    hashes = np.zeros(numbers.shape, np.uint32)
    for index, cells in enumerate(columns.values()):
        try:
            numbers[index] = np.array(cells, float)
        except (ValueError, OverflowError):
            known = {c: _number_and_hash(parse(c) if isinstance(c, str) else c) for c in set(cells)}
            numbers[index], hashes[index] = zip(*map(known.__getitem__, cells), strict=True)
    logs = np.where(np.isfinite(numbers), np.copysign(np.log1p(np.abs(numbers)), numbers), np.nan)
    return Frame(tuple(columns), logs.astype(np.float32), hashes)


def concatenate_frames(frames: Sequence[Frame]) -> Frame:
    """The records of frames that have the same columns, in order."""
    logs = np.hstack([frame.logs for frame in frames])
    return Frame(frames[0].names, logs, np.hstack([frame.hashes for frame in frames]))


def _number_and_hash(cell: Cell) -> tuple[float, int]:
    if not isinstance(cell, str):
        try:
            return math.nan if cell is None else float(cell), NO_TEXT
        except OverflowError:  # an integer beyond the range of floats
            return math.nan, NO_TEXT
    text = cell.strip().lower()
    if text in _MISSING:
        return math.nan, NO_TEXT
    with suppress(ValueError, OverflowError):
        return float(int(text, 16) if text.startswith("0x") else text), NO_TEXT
    if _IDENTIFIER.match(text):
        return math.nan, IDENTIFIER
    return math.nan, zlib.crc32(text.encode(errors="surrogatepass")) | 2
