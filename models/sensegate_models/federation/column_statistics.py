"""Statistics of a table's columns, which nodes (gateways) send in place of their rows.

They can be summed over nodes. The cloud fits the fleet's `FeatureEncoder` to that sum.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sensegate_models.federation.aggregation import MIN_ROWS
from sensegate_models.federation.frames import IDENTIFIER, Frame

MAX_COLUMNS = 512
_MAX_COUNTED_CATEGORIES = 256  # of one column
# In statistics, a number counts as at most 2**64. One sentinel such as 1e308 would otherwise
# inflate the standard deviation, and squash every other value of its column.
_MAX_LOG = math.log(2**64)


class ColumnStats(NamedTuple):
    """Statistics of one column, which can be summed over nodes.

    Attributes:
        texts: How many cells hold categorical text.
        identifiers: How many hold an address, a time, or text that hardly ever repeats.
        numbers: How many hold a number.
        total: The sum of the numbers' signed logs.
        total_of_squares: The sum of the squares of those logs.
        missing: How many cells hold no number.
        categories: How often the commonest texts occur, by their hash. These are never sent.
    """

    name: str
    texts: int = 0
    identifiers: int = 0
    numbers: int = 0
    total: float = 0
    total_of_squares: float = 0
    missing: int = 0
    categories: Mapping[int, int] = {}

    @property
    def filled(self) -> int:
        """How many cells are not empty."""
        return self.texts + self.identifiers + self.numbers

    @classmethod
    def from_message(cls, message: Any) -> "ColumnStats":
        """Read a DataSummary.Column message of training.proto."""
        return cls(*(getattr(message, name) for name in cls._fields[:-1]))

    def message_fields(self) -> dict[str, Any]:
        """The fields of such a message, which has no `categories`."""
        return dict(zip(self._fields[:-1], self, strict=False))


def column_stats(frame: Frame) -> list[ColumnStats]:
    """The statistics of each of a frame's columns."""
    stats = []
    for name, logs, hashes in zip(*frame, strict=True):
        numbers = logs[~np.isnan(logs)].astype(float).clip(-_MAX_LOG, _MAX_LOG)
        texts = int((hashes > IDENTIFIER).sum())
        if texts and len(set(hashes.tolist())) > 0.9 * max(texts, MIN_ROWS):
            texts = 0  # nearly every value is different, so they are identifiers
        identifiers = int(np.count_nonzero(hashes)) - texts
        totals = float(numbers.sum()), float(numbers @ numbers)
        missing = frame.rows - len(numbers)
        categories = _commonest(Counter(hashes[hashes > IDENTIFIER].tolist())) if texts else {}
        stats.append(
            ColumnStats(name, texts, identifiers, len(numbers), *totals, missing, categories)
        )
    return stats


def suppress_small_counts(stats: Iterable[ColumnStats]) -> list[ColumnStats]:
    """Leave out columns and totals of under `MIN_ROWS` cells, which would reveal those cells."""
    return [
        one if one.numbers >= MIN_ROWS else one._replace(numbers=0, total=0, total_of_squares=0)
        for one in stats
        if one.filled >= MIN_ROWS
    ]


def merge_stats(stats: Iterable[ColumnStats]) -> list[ColumnStats]:
    """Sum the statistics of each column name. Only the `MAX_COLUMNS` fullest columns are kept."""
    merged: dict[str, ColumnStats] = {}
    for new in stats:
        old = merged.get(new.name, ColumnStats(new.name))
        sums = [a + b for a, b in zip(old[1:-1], new[1:-1], strict=True)]
        categories = new.categories
        if old.categories:
            categories = _commonest(Counter(old.categories) + Counter(categories))
        merged[new.name] = ColumnStats._make([new.name, *sums, categories])
    return sorted(sorted(merged.values(), key=lambda column: -column.filled)[:MAX_COLUMNS])


def _commonest(counts: Counter[int]) -> dict[int, int]:
    return dict(counts.most_common(_MAX_COUNTED_CATEGORIES))
