"""Turns frames into feature rows, in a way that a fleet agrees on without sharing rows.

Numbers take a signed log and the fleet's mean and spread. Text becomes signs from a hash, so
no list of values has to leave a site, and a value that nobody has seen needs no special case.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensegate_models.federation.aggregation import MIN_ROWS
from sensegate_models.federation.fedem import Chosen, Examples
from sensegate_models.federation.frames import IDENTIFIER, Frame
from sensegate_models.network import Floats

Condensed = NDArray[np.int16]

MAX_COLUMNS = 512
SIGNS_PER_TEXT = 12
_SIGN_BITS = np.arange(SIGNS_PER_TEXT, dtype=np.int16)
_MAX_DEVIATIONS = 6
_STEPS_PER_DEVIATION = 5000
_ABSENT = -(2**15)
# Sines of each number let a small network draw the sharp boundaries that flow tables have.
_FREQUENCIES = (3, 10)
_LEAST_SPREAD = 1e-3
_USUAL_SPREAD = 4.0  # of signed logs, for a column that no site gives totals of
_UNIX_TIMES = [(math.log(9e8 * unit), math.log(4e9 * unit)) for unit in (1, 1e3, 1e6, 1e9)]


class ColumnSummary(NamedTuple):
    name: str
    texts: int = 0  # how many cells hold text that recurs
    identifiers: int = 0  # addresses, times, and text that is never the same twice
    numbers: int = 0
    total: float = 0  # of the numbers' signed logs
    total_of_squares: float = 0
    gaps: int = 0

    @property
    def filled(self) -> int:
        return self.texts + self.identifiers + self.numbers


class Scale(NamedTuple):
    name: str
    mean: float
    spread: float
    has_gaps: bool = False  # then one more feature says whether the number is there


@dataclass(frozen=True)
class Encoding:
    numeric: tuple[Scale, ...] = ()
    text: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not all(math.isfinite(one.mean) and 0 < one.spread < math.inf for one in self.numeric):
            raise ValueError("a column's mean must be finite, and its spread above 0")

    @property
    def names(self) -> list[str]:
        return [*(scale.name for scale in self.numeric), *self.text]

    @property
    def width(self) -> int:
        return sum(
            1 + len(_FREQUENCIES) + one.has_gaps for one in self.numeric
        ) + SIGNS_PER_TEXT * len(self.text)

    def encode(self, frame: Frame) -> Floats:
        """One feature row for each record."""
        return self.expand(self.condense(frame))

    def condense(self, frame: Frame) -> Condensed:
        """All that the features need, in two bytes for each of `names`."""
        _, logs, codes = frame.with_names(self.names)
        count = len(self.numeric)
        scaled = (logs[:count] - self._scales[:, :1]) / self._scales[:, 1:2]
        steps = np.rint(scaled.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS) * _STEPS_PER_DEVIATION)
        steps[np.isnan(steps)] = _ABSENT
        # A number among texts is one more name.
        hashed = np.nan_to_num(logs[count:]).view(np.uint32) * np.uint32(2654435761)
        codes = codes[count:] | hashed
        signs = np.where(codes > IDENTIFIER, codes.astype(np.int64) >> 32 - SIGNS_PER_TEXT, _ABSENT)
        return np.ascontiguousarray(np.vstack([steps, signs]).T, np.int16)

    def expand(self, condensed: Condensed) -> Floats:
        count, present = len(self.numeric), condensed != _ABSENT
        scaled = (condensed[:, :count] * present[:, :count]).astype(np.float32)
        scaled *= 1 / _STEPS_PER_DEVIATION
        signs = (condensed[:, count:, None] >> _SIGN_BITS & 1).astype(np.float32) - 0.5
        signs *= present[:, count:, None]
        parts = (
            scaled,
            *(np.sin(each * scaled) for each in _FREQUENCIES),
            ~present[:, :count][:, self._scales[:, 2] > 0],
            signs.reshape(len(signs), SIGNS_PER_TEXT * len(self.text)),
        )
        return np.concatenate(parts, axis=1, dtype=np.float32)

    @cached_property
    def _scales(self) -> Floats:
        return np.array([scale[1:] for scale in self.numeric], np.float32).reshape(-1, 3)


class CondensedExamples(NamedTuple):
    """They take a sixth of the memory of their features, or less."""

    encoding: Encoding
    values: Condensed
    labels: Floats

    def where(self, rows: Chosen) -> Examples:
        return Examples(self.encoding.expand(self.values[rows]), self.labels[rows])


def summarise(frame: Frame) -> list[ColumnSummary]:
    summaries = []
    for name, logs, codes in zip(*frame, strict=True):
        numbers = logs[~np.isnan(logs)].astype(float)
        texts = int((codes > IDENTIFIER).sum())
        if texts and len(set(codes.tolist())) > 0.9 * max(texts, MIN_ROWS):
            texts = 0
        identifiers = int(np.count_nonzero(codes)) - texts
        totals = float(numbers.sum()), float(numbers @ numbers)
        gaps = frame.rows - len(numbers)
        summaries.append(ColumnSummary(name, texts, identifiers, len(numbers), *totals, gaps))
    return summaries


def shareable(summaries: Iterable[ColumnSummary]) -> list[ColumnSummary]:
    """The totals of a column that few rows have would give their values away."""
    return [
        one if one.numbers >= MIN_ROWS else one._replace(numbers=0, total=0, total_of_squares=0)
        for one in summaries
        if one.filled >= MIN_ROWS
    ]


def kinds_only(summaries: Iterable[ColumnSummary]) -> list[ColumnSummary]:
    """Each useful column's name, and whether it is text. Nothing is counted."""
    encoding = agree(summaries)
    return [ColumnSummary(name, texts=int(name in encoding.text)) for name in encoding.names]


def merge(summaries: Iterable[ColumnSummary]) -> list[ColumnSummary]:
    """One summary for each name, of the fullest columns if there are too many."""
    merged: dict[str, ColumnSummary] = {}
    for new in summaries:
        old = merged.get(new.name, ColumnSummary(new.name))
        sums = [a + b for a, b in zip(old[1:], new[1:], strict=True)]
        merged[new.name] = ColumnSummary._make([new.name, *sums])
    return sorted(sorted(merged.values(), key=lambda column: -column.filled)[:MAX_COLUMNS])


def agree(summaries: Iterable[ColumnSummary]) -> Encoding:
    """The fleet's encoding. A column is of the kind that most of its cells are."""
    numeric, text = [], []
    for column in merge(summaries):
        if 2 * column.identifiers > column.filled:
            continue
        if column.texts > column.numbers:
            text.append(column.name)
        elif not column.numbers:
            numeric.append(Scale(column.name, 0, _USUAL_SPREAD))
        else:
            mean = column.total / column.numbers
            spread = math.sqrt(max(column.total_of_squares / column.numbers - mean * mean, 0))
            if not (spread < 0.05 and any(low < mean < high for low, high in _UNIX_TIMES)):
                has_gaps = column.gaps > column.numbers / 1000
                numeric.append(Scale(column.name, mean, max(spread, _LEAST_SPREAD), has_gaps))
    return Encoding(tuple(numeric), tuple(text))
