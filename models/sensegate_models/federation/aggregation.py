"""The cloud's half of FedEM, and the limits on what a node contributes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sensegate_models.federation.fedem import IN_A_ROUND
from sensegate_models.network import Floats

# Statistics of fewer rows than this would say too much about each one.
MIN_ROWS = 20
MAX_UPDATE_NORM = 10.0
_MOST_WEIGHT = 3.0  # times the median
_LONGEST_CHANGE = 1.5  # times the median
_OUTLYING_LENGTH = 4.0  # times the median
_OPPOSED = -0.2  # the cosine with the others
_LEAST_FOR_OUTLIERS = 5


class Update(NamedTuple):
    change: Floats
    rows: int
    positives: int


def evidence(rows: int, positives: int) -> float:
    """What a node's rows are worth. Those of one label alone say little about the boundary."""
    return positives * (rows - positives) / rows + rows / 100


def clipped(change: Floats, norm: float = MAX_UPDATE_NORM) -> Floats:
    length = float(np.linalg.norm(change))
    return change * (norm / length) if length > norm else change


def capped(claims: ArrayLike, times_median: float) -> NDArray[np.float64]:
    """What nodes say of themselves counts only so far above what is usual."""
    values = np.asarray(claims, float)
    lower_median = np.sort(values)[(len(values) - 1) // 2]
    return np.asarray(np.minimum(values, times_median * lower_median))


def outliers(updates: Sequence[Update]) -> NDArray[np.bool_]:
    """The changes that are far longer than their rows explain, or that undo the others."""
    if len(updates) < _LEAST_FOR_OUTLIERS:
        return np.zeros(len(updates), bool)
    changes = np.array([update.change.ravel() for update in updates])
    lengths = np.linalg.norm(changes, axis=1) + 1e-12
    # A change grows a little slower than the number of steps behind it.
    strides = lengths / [IN_A_ROUND.steps_for(update.rows) ** 0.75 for update in updates]
    too_long = strides > capped(strides, _OUTLYING_LENGTH)
    directions = changes / lengths[:, None]
    others = directions[~too_long].sum(axis=0) - directions * ~too_long[:, None]
    cosines = (directions * others).sum(axis=1) / (np.linalg.norm(others, axis=1) + 1e-12)
    return np.asarray(too_long | (cosines < _OPPOSED))


def average(updates: Sequence[Update]) -> Floats:
    """A weighted mean, in which no change is much longer or weightier than the median one."""
    lengths = capped([np.linalg.norm(update.change) for update in updates], _LONGEST_CHANGE)
    weights = capped([evidence(each.rows, each.positives) for each in updates], _MOST_WEIGHT)
    total = np.zeros_like(updates[0].change)
    for update, length, weight in zip(updates, lengths, weights / weights.sum(), strict=True):
        total += float(weight) * clipped(update.change, min(float(length), MAX_UPDATE_NORM))
    return total
