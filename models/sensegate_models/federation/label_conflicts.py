"""Finds that a model has learned labels that are the opposite of a node's own.

A node with wrong labels need not have a high loss, because FedEM can give it a component of its
own. That component then ranks every other node's rows the wrong way round. It also spoils the
verdicts of a node that has no labels, which weighs all components equally.
"""

import math

import numpy as np

from sensegate_models.federation.fedem import Dataset
from sensegate_models.federation.mixture import Mixture

_MAX_ROWS = 1000
_MIN_ROWS_OF_A_LABEL = 5
_MIN_AUC = 0.25
_MIN_LOGIT_GAP = 0.5  # an untrained component ranks rows at random, but its logits hardly differ


def is_contradicted(mixture: Mixture, dataset: Dataset) -> bool:
    """Whether any component clearly scores the rows of label 0 above those of label 1."""
    by_label = [np.flatnonzero(dataset.labels == label) for label in (0, 1)]
    if min(map(len, by_label)) < _MIN_ROWS_OF_A_LABEL:
        return False
    zeros, ones = (
        mixture.logits(dataset.select(rows[:: math.ceil(2 * len(rows) / _MAX_ROWS)]).features)
        for rows in by_label
    )
    return any(
        zero.mean() - one.mean() > _MIN_LOGIT_GAP
        # The area under the ROC curve is the share of pairs that are in the right order.
        and np.searchsorted(np.sort(zero), one).mean() / len(zero) < _MIN_AUC
        for zero, one in zip(zeros, ones, strict=True)
    )
