"""The cloud's half of FedEM, and the limits on what a node contributes."""

import math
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


def length_of(change: Floats) -> float:
    return math.sqrt(np.vdot(change, change))


def clipped(change: Floats) -> Floats:
    length = length_of(change)
    return change * (MAX_UPDATE_NORM / length) if length > MAX_UPDATE_NORM else change


def capped(claims: ArrayLike, times_median: float) -> NDArray[np.float64]:
    """What nodes say of themselves counts only so far above what is usual."""
    values = np.asarray(claims, float)
    lower_median = np.sort(values)[(len(values) - 1) // 2]
    return np.asarray(np.minimum(values, times_median * lower_median))


def outliers(updates: Sequence[Update]) -> NDArray[np.bool_]:
    """The changes that are far longer than their rows explain, or that undo the others."""
    if len(updates) < _LEAST_FOR_OUTLIERS:
        return np.zeros(len(updates), bool)
    lengths = np.array([length_of(update.change) for update in updates]) + 1e-12
    # A change grows a little slower than the number of steps behind it.
    strides = lengths / [IN_A_ROUND.steps_for(update.rows) ** 0.75 for update in updates]
    too_long = strides > capped(strides, _OUTLYING_LENGTH)
    # Each direction is compared with the sum of the others: all of them, less itself if counted.
    counted = ~too_long & (lengths > 1e-9)
    total = _weighted_sum(updates, counted / lengths)
    along = np.array([np.vdot(update.change, total) for update in updates]) / lengths
    others_length = np.sqrt(np.maximum(length_of(total) ** 2 + counted * (1 - 2 * along), 1e-6))
    return np.asarray(too_long | ((along - counted) / others_length < _OPPOSED))


def average(updates: Sequence[Update]) -> Floats:
    """A weighted mean, in which no change is much longer or weightier than the median one."""
    lengths = np.array([length_of(update.change) for update in updates]) + 1e-12
    allowed = np.minimum(capped(lengths, _LONGEST_CHANGE), MAX_UPDATE_NORM)
    weights = capped([evidence(each.rows, each.positives) for each in updates], _MOST_WEIGHT)
    return _weighted_sum(updates, weights / weights.sum() * allowed / lengths)


def _weighted_sum(updates: Sequence[Update], weights: NDArray[np.float64]) -> Floats:
    total = np.zeros_like(updates[0].change)
    for update, weight in zip(updates, weights.tolist(), strict=True):
        total += weight * update.change
    return total
