"""What a cohort of gateways tells the cloud of its training rows, at the start of a run.

Masks hide which member a number came from. They do not stop the cloud from subtracting one run's
sum from another's, or from reading a column that only one member has. So each member also keeps
back its constant columns, offers only what all the others may have too, and rounds every figure so
coarsely that one row seldom changes it.
"""

import hashlib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from sensegate_models.federation.aggregation import MIN_ROWS
from sensegate_models.federation.column_statistics import MAX_COLUMNS, ColumnStats
from sensegate_models.federation.feature_encoding import MIN_STD, fit_encoder

MAX_CATEGORIES = 1024
_MIN_SPREAD = 0.05
MIN_MATCHES = 5  # the fewest rows of a label or a category that are ever reported
MAX_SHARE = 0.95  # a column with one value in more of its rows counts as constant
_LOG_STEP = 0.25  # of a column's mean signed log, so about 28% of its typical value
_LOG_UNITS = 2**15  # in 1, as means are sent
_LOW_PART = 2**24  # a sum of squares needs two figures
_COLUMN_FIGURES = 4
_NUMERIC, _TEXT, _LEAKING, _CATEGORY = b"n", b"t", b"l", b"c"


class SharedColumns(NamedTuple):
    """The columns, and the hashes of the text values, that a gateway offers or a cohort shares."""

    numeric: Sequence[str] = ()
    text: Sequence[str] = ()
    leaking: Sequence[str] = ()
    categories: Sequence[int] = ()

    @classmethod
    def offered(cls, stats: Sequence[ColumnStats], leaking: Sequence[str]) -> "SharedColumns":
        """Those of a gateway's that are neither rare nor constant."""
        encoder = fit_encoder(stats)
        by_name = {one.name: one for one in stats}
        numeric = [
            column.name
            for column in encoder.numeric
            if by_name[column.name].numbers >= MIN_ROWS and column.std > tolerance(column.mean)
        ]
        common = {
            name: [
                (count, category)
                for category, count in by_name[name].categories.items()
                if MIN_MATCHES <= count <= MAX_SHARE * by_name[name].texts
            ]
            for name in encoder.text
        }
        ranked = sorted((pair for pairs in common.values() for pair in pairs), reverse=True)
        text = [name for name in common if common[name]]
        return cls(
            numeric,
            text,
            [name for name in leaking if name in numeric or name in text],
            [category for _, category in ranked[:MAX_CATEGORIES]],
        )

    @classmethod
    def from_items(cls, items: Iterable[bytes]) -> "SharedColumns":
        """The inverse of `items`."""
        ordered = sorted(items)
        numeric, text, leaking = (
            [item[1:].decode(errors="replace") for item in ordered if item[:1] == kind]
            for kind in (_NUMERIC, _TEXT, _LEAKING)
        )
        hashes = [int.from_bytes(item[1:5]) for item in ordered if item[:1] == _CATEGORY]
        return cls(numeric[:MAX_COLUMNS], text[:MAX_COLUMNS], leaking, hashes[:MAX_CATEGORIES])

    def items(self) -> set[bytes]:
        """The same as a set of bytes, for a private set intersection."""
        names = zip((_NUMERIC, _TEXT, _LEAKING), self[:3], strict=True)
        return {kind + name.encode() for kind, some in names for name in some} | {
            _CATEGORY + category.to_bytes(4) for category in self.categories
        }


def tolerance(log: float) -> float:
    """How far signed logs may lie from this one and count as the same number: about 5%."""
    return max(_MIN_SPREAD * min(abs(log), 1), MIN_STD)


def summary_size(columns: Collection[str]) -> int:
    """How many figures `rounded_summary` gives."""
    return 2 + _COLUMN_FIGURES * len(columns)


def rounded_summary(
    rows: int,
    positives: int,
    stats: Mapping[str, ColumnStats],
    columns: Sequence[str],
    secret: bytes,
) -> list[int]:
    """A member's figures: its rows of each label, and four for each of the numeric `columns`.

    Args:
        secret: Decides which way each figure is rounded. It stays the same from run to run, so that
            repeating a run cannot average the rounding away.
    """

    def dithered(value: float, name: str) -> int:
        draw = hashlib.blake2b(name.encode(), digest_size=4, key=secret).digest()
        return math.floor(value + int.from_bytes(draw) / 2**32)

    def on_log_scale(value: float, name: str) -> float:
        """One of the two nearest powers of the square root of 2."""
        return float(2 ** (dithered(2 * math.log2(value), name) / 2))

    figures = [
        math.ceil(on_log_scale(count, name)) if count >= MIN_MATCHES else 0
        for name, count in (("negatives", rows - positives), ("positives", positives))
    ]
    for name in columns:
        (column,) = fit_encoder([stats[name]]).numeric
        # The log of a number below 1 is about the number itself, so its step must shrink with it.
        step = _LOG_STEP * min(on_log_scale(math.hypot(column.mean, column.std), f"size {name}"), 1)
        mean = round(_LOG_UNITS * step * dithered(column.mean / step, f"mean {name}"))
        std = round(_LOG_UNITS * on_log_scale(max(column.std, step / 2), f"std {name}"))
        often_missing = stats[name].missing >= MIN_ROWS and column.has_missing
        figures += [mean, *divmod(mean**2 + std**2, _LOW_PART), often_missing]
    return figures


def cohort_summary(
    totals: Sequence[int], members: int, shared: SharedColumns
) -> tuple[int, int, list[ColumnStats]]:
    """A cohort's rows, positives and column statistics, from the sum of its members' figures."""
    rows = max(totals[0] + totals[1], MIN_ROWS)
    stats = [ColumnStats(name, texts=rows) for name in shared.text]
    for at, name in enumerate(shared.numeric):
        means, high, low, missing = totals[2 + _COLUMN_FIGURES * at :][:_COLUMN_FIGURES]
        total = rows * means / _LOG_UNITS / members
        total_of_squares = rows * (high * _LOW_PART + low) / _LOG_UNITS**2 / members
        stats.append(ColumnStats(name, 0, 0, rows, total, total_of_squares, rows * (missing > 0)))
    return rows, totals[1], stats
