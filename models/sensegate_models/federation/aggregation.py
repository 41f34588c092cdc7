"""The cloud's half of FedEM, and the limits on what a node contributes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sensegate_models.network import Floats

# Statistics of fewer rows than this would say too much about each one.
MIN_ROWS = 20
MAX_UPDATE_NORM = 10.0
_MOST_WEIGHT = 3.0  # times the median
_LONGEST_CHANGE = 1.5  # times the median


class Update(NamedTuple):
    change: Floats
    evidence: float


def evidence(rows: int, positives: int) -> float:
    """What a node's rows are worth. Those of one label alone say little about the boundary."""
    return positives * (rows - positives) / rows + rows / 100


def clipped(change: Floats, norm: float = MAX_UPDATE_NORM) -> Floats:
    length = float(np.linalg.norm(change))
    return change * (norm / length) if length > norm else change


def capped(claims: ArrayLike, times_median: float) -> NDArray[np.float64]:
    """What nodes say of themselves counts only so far above what is usual."""
    values = np.asarray(claims, float)
    return np.asarray(np.minimum(values, times_median * np.quantile(values, 0.5, method="lower")))


def average(updates: Sequence[Update]) -> Floats:
    """A weighted mean, in which no change is much longer or weightier than the median one."""
    lengths = capped([np.linalg.norm(update.change) for update in updates], _LONGEST_CHANGE)
    weights = capped([update.evidence for update in updates], _MOST_WEIGHT)
    total = np.zeros_like(updates[0].change)
    for update, length, weight in zip(updates, lengths, weights / weights.sum(), strict=True):
        total += float(weight) * clipped(update.change, min(float(length), MAX_UPDATE_NORM))
    return total
