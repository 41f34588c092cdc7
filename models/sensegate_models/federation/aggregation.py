"""Combines the weight updates of one round of federated training, and limits each node's effect.

A node is a gateway, and its rows are its training examples. The cloud does the combining, and takes
the mean update of a masked cohort of nodes as it takes one node's.
`Aggregator` is the protocol. Real runs use `RobustMean`, and studies compare it with `FedAvg`.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sensegate_models.federation.fedem import ROUND_TRAINING
from sensegate_models.network import Floats

# A node with fewer rows sends nothing, since its statistics would reveal too much about each row.
MIN_ROWS = 20
MAX_UPDATE_NORM = 10.0
MAX_ROWS_RATIO = 10  # in fleet statistics, a node counts as at most this many median nodes

# These three limits are multiples of the round's median.
_MAX_WEIGHT_RATIO = 3.0
_MAX_NORM_RATIO = 1.5
_OUTLIER_NORM_RATIO = 4.0

_MIN_COSINE = -0.2  # between an update and the sum of the others' directions
_MIN_COHORT_COSINE = 0.0  # the means of several nodes agree better than single nodes do
_MIN_NODES_FOR_OUTLIERS = 5
_MIN_UPDATES_FOR_OUTLIERS = 3
_MIN_LOSSES_FOR_OUTLIERS = 3
_MIN_LABEL_SHARE = 0.02
RANDOM_GUESS_LOSS = 0.7  # about ln 2, the cross-entropy of a random guess

# A cohort's members clip their own updates, by a limit that follows the fleet's.
FIRST_CLIP_RMS = 0.008
_MIN_CLIP_RMS, _MAX_CLIP_RMS = 1e-4, 0.05
_CLIPPED_SHARE = 0.5  # of the members, at which the limit stays as it is
_CLIP_LEARNING_RATE = 1.0


class Update(NamedTuple):
    """One node's contribution to a round.

    Attributes:
        delta: Its trained weights, minus those that the round began with.
        rows: How many training rows it says that it has.
        positives: How many of those have label 1.
        loss: Its latest training loss, if it has reported one.
        members: Of a cohort, how many nodes it has. `rows` and `positives` are their sums.
    """

    delta: Floats
    rows: int
    positives: int
    loss: float | None = None
    members: int = 1


class Aggregator(Protocol):
    """A rule for combining the updates of one round."""

    def find_outliers(self, updates: Sequence[Update], fleet_losses: Sequence[float]) -> list[bool]:
        """Whether to leave out each update. `fleet_losses` has every node's latest loss."""

    def aggregate(self, updates: Sequence[Update]) -> Floats:
        """One change in weights, from one or more updates that are not outliers."""


class FedAvg(Aggregator):
    """The mean of all updates, weighted by their rows.

    McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data",
    AISTATS 2017.
    """

    def find_outliers(self, updates: Sequence[Update], fleet_losses: Sequence[float]) -> list[bool]:
        return [False] * len(updates)

    def aggregate(self, updates: Sequence[Update]) -> Floats:
        deltas, rows = [update.delta for update in updates], [update.rows for update in updates]
        return np.asarray(np.average(deltas, axis=0, weights=rows))


class RobustMean(Aggregator):
    """A weighted mean that a minority of faulty nodes cannot steer.

    An update is an outlier if its norm is far above what its rows explain, if it points against
    the others, or if its node's loss suggests wrong labels. Among the rest, norms and weights are
    capped at a multiple of their medians.
    """

    def find_outliers(self, updates: Sequence[Update], fleet_losses: Sequence[float]) -> list[bool]:
        max_loss = max_plausible_loss(fleet_losses)
        return [
            bool(is_outlier) or (update.loss or 0) > max_loss
            for update, is_outlier in zip(updates, _outlying_deltas(updates), strict=True)
        ]

    def aggregate(self, updates: Sequence[Update]) -> Floats:
        norms = _norms(updates)
        clipped_norms = np.minimum(cap_by_median(norms, _MAX_NORM_RATIO), MAX_UPDATE_NORM)
        sizes = [effective_rows(update.rows, update.positives) for update in updates]
        weights = cap_by_median(sizes, _MAX_WEIGHT_RATIO)
        return _weighted_sum(updates, weights / weights.sum() * clipped_norms / norms)


def effective_rows(rows: int, positives: int) -> float:
    """A row count discounted for class imbalance: one class alone says little of the boundary."""
    return positives * (rows - positives) / rows + rows / 100


def has_both_labels(rows: int, positives: float) -> bool:
    """Whether some rows can show that a model is good. With one label, any prior fits them."""
    return min(positives, rows - positives) > _MIN_LABEL_SHARE * rows


def clip_norm(delta: Floats, max_norm: float = MAX_UPDATE_NORM) -> Floats:
    """Scale an update down to an L2 norm of `max_norm`, if it is longer."""
    norm = _l2_norm(delta)
    return delta * (max_norm / norm) if norm > max_norm else delta


def max_member_norm(rows: int, weights: int, rms: float) -> float:
    """The norm to which a member of a cohort clips its update, since the cloud cannot.

    Args:
        rms: The root mean square that is allowed to the weights' changes after one step.
    """
    return min(rms * _norm_growth(rows) * math.sqrt(weights), MAX_UPDATE_NORM)


def next_clip_rms(rms: float, clipped_share: float) -> float:
    """Move the members' limit towards the median of their norms, knowing only how many it clipped.

    Andrew et al., "Differentially Private Learning with Adaptive Clipping", NeurIPS 2021.
    """
    rms *= math.exp(_CLIP_LEARNING_RATE * (clipped_share - _CLIPPED_SHARE))
    return min(max(rms, _MIN_CLIP_RMS), _MAX_CLIP_RMS)


def cap_by_median(reported: ArrayLike, ratio: float) -> NDArray[np.float64]:
    """Cap figures that nodes report at `ratio` times their (lower) median."""
    values = np.asarray(reported, float)
    lower_median = np.sort(values)[(len(values) - 1) // 2]
    return np.asarray(np.minimum(values, ratio * lower_median))


def max_plausible_loss(fleet_losses: Collection[float]) -> float:
    """The loss above which a node's labels are taken to be wrong.

    That is when a model that suits most nodes does worse on this one than a random guess.
    """
    if len(fleet_losses) < _MIN_LOSSES_FOR_OUTLIERS:
        return math.inf
    return max(RANDOM_GUESS_LOSS, 3 * float(np.median(list(fleet_losses))))


def _outlying_deltas(updates: Sequence[Update]) -> NDArray[np.bool_]:
    members = np.array([update.members for update in updates])
    if len(updates) < _MIN_UPDATES_FOR_OUTLIERS or members.sum() < _MIN_NODES_FOR_OUTLIERS:
        return np.zeros(len(updates), bool)
    norms = _norms(updates)
    step_norms = norms / [_norm_growth(one.rows // one.members) for one in updates]
    too_long = step_norms > cap_by_median(step_norms, _OUTLIER_NORM_RATIO)
    # Leave-one-out cosines: sum the unit vectors once, and take each one's own part out again.
    in_total = ~too_long & (norms > 1e-9)
    total = _weighted_sum(updates, in_total / norms)
    projections = np.array([np.vdot(update.delta, total) for update in updates]) / norms
    others_norm = np.sqrt(np.maximum(_l2_norm(total) ** 2 + in_total * (1 - 2 * projections), 1e-6))
    cosines = (projections - in_total) / others_norm
    opposed = cosines < np.where(members > 1, _MIN_COHORT_COSINE, _MIN_COSINE)
    # Near convergence all updates oppose each other, so at most half are left out for that.
    return np.asarray(too_long | opposed & (cosines < np.median(cosines)))


def _norm_growth(rows: int) -> float:
    """The norm of an update grows a little more slowly than its number of gradient steps."""
    return float(ROUND_TRAINING.steps_for(rows) ** 0.75)


def _l2_norm(delta: Floats) -> float:
    return math.sqrt(np.vdot(delta, delta))


def _norms(updates: Sequence[Update]) -> NDArray[np.float64]:
    """Kept above zero, so that they can be divided by."""
    return np.array([_l2_norm(update.delta) + 1e-12 for update in updates])


def _weighted_sum(updates: Sequence[Update], weights: NDArray[np.float64]) -> Floats:
    total = np.zeros_like(updates[0].delta)
    for update, weight in zip(updates, weights.tolist(), strict=True):
        total += weight * update.delta
    return total
