"""Turns flat records into feature rows, in a way that a fleet agrees on without sharing rows.

Numbers take a signed log and the fleet's mean and spread. Text becomes signs from a hash, so
no list of values has to leave a site, and a value that nobody has seen needs no special case.
"""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensegate_models.network import Floats

Cell = float | int | bool | str | None
Record = Mapping[str, Cell]

MAX_COLUMNS = 512
SIGNS_PER_TEXT = 16
_MAX_DEVIATIONS = 6
_LEAST_SPREAD = 1e-3


class ColumnSummary(NamedTuple):
    name: str
    texts: int  # how many cells hold text
    numbers: int
    total: float  # of the numbers' signed logs
    total_of_squares: float


class Scale(NamedTuple):
    name: str
    mean: float
    spread: float


@dataclass(frozen=True)
class Encoding:
    numeric: tuple[Scale, ...] = ()
    text: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not all(math.isfinite(mean) and 0 < std < math.inf for _, mean, std in self.numeric):
            raise ValueError("a column's mean must be finite, and its spread above 0")

    @property
    def width(self) -> int:
        return len(self.numeric) + SIGNS_PER_TEXT * len(self.text)

    def encode(self, records: Sequence[Record]) -> Floats:
        """One feature row for each record. A missing cell gives zeros."""
        names, means, spreads = zip(*self.numeric, strict=True) if self.numeric else ((), (), ())
        scaled = (_signed_logs(records, names) - means) / spreads
        numbers = np.where(np.isnan(scaled), 0, scaled.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS))
        codes = np.array([[_code(row.get(name)) for name in self.text] for row in records], int)
        codes = codes.reshape(len(records), len(self.text), 1)
        signs = ((codes >> np.arange(SIGNS_PER_TEXT) & 1) - 0.5) * (codes >= 0)
        signs = signs.reshape(len(records), SIGNS_PER_TEXT * len(self.text))
        return np.hstack([numbers, signs]).astype(np.float32)


def summarise(records: Sequence[Record]) -> list[ColumnSummary]:
    names = sorted(set().union(*records))[:MAX_COLUMNS]
    summaries = []
    for name, logs in zip(names, _signed_logs(records, names).T, strict=True):
        missing = np.isnan(logs)
        texts = sum(_code(records[row].get(name)) >= 0 for row in np.flatnonzero(missing).tolist())
        logs = logs[~missing]
        summaries.append(
            ColumnSummary(name, texts, len(logs), float(logs.sum()), float(logs @ logs))
        )
    return summaries


def merge(summaries: Iterable[ColumnSummary]) -> list[ColumnSummary]:
    """One summary for each name, of the fullest columns if there are too many."""
    merged: dict[str, ColumnSummary] = {}
    for new in summaries:
        old = merged.get(new.name, ColumnSummary(new.name, 0, 0, 0, 0))
        merged[new.name] = ColumnSummary(
            new.name,
            old.texts + new.texts,
            old.numbers + new.numbers,
            old.total + new.total,
            old.total_of_squares + new.total_of_squares,
        )
    return sorted(sorted(merged.values(), key=lambda c: -c.texts - c.numbers)[:MAX_COLUMNS])


def agree(summaries: Iterable[ColumnSummary]) -> Encoding:
    """The fleet's encoding. A column is of the kind that most of its cells are."""
    numeric, text = [], []
    for column in merge(summaries):
        if column.texts > column.numbers:
            text.append(column.name)
        elif column.numbers:
            mean = column.total / column.numbers
            variance = max(column.total_of_squares / column.numbers - mean * mean, 0)
            numeric.append(Scale(column.name, mean, max(math.sqrt(variance), _LEAST_SPREAD)))
    return Encoding(tuple(numeric), tuple(text))


def _signed_logs(records: Sequence[Record], names: Sequence[str]) -> NDArray[np.float64]:
    """NaN stands for every cell that is not a finite number."""
    cells = [[record.get(name) for name in names] for record in records]
    values = np.array(
        [[_number(cell) if isinstance(cell, str) else cell for cell in row] for row in cells], float
    ).reshape(len(records), len(names))
    return np.where(np.isfinite(values), np.sign(values) * np.log1p(np.abs(values)), np.nan)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _code(cell: Cell) -> int:
    text = "" if cell is None else str(cell).strip().lower()
    return zlib.crc32(text.encode()) if text else -1
