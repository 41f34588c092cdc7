"""The confusion matrix of a binary classifier, and the rates that follow from it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sensegate_models.network import Floats


class ConfusionMatrix(NamedTuple):
    """Counts of predictions by outcome. A rate is None if there is nothing to divide by."""

    true_positives: int = 0
    false_positives: int = 0
    true_negatives: int = 0
    false_negatives: int = 0

    @property
    def errors(self) -> int:
        return self.false_positives + self.false_negatives

    @property
    def accuracy(self) -> float | None:
        return _ratio(self.true_positives + self.true_negatives, sum(self))

    @property
    def tpr(self) -> float | None:
        """The true positive rate, or recall."""
        return _ratio(self.true_positives, self.true_positives + self.false_negatives)

    @property
    def fpr(self) -> float | None:
        """The false positive rate."""
        return _ratio(self.false_positives, self.false_positives + self.true_negatives)


def confusion_matrix(probabilities: Floats, labels: Floats) -> ConfusionMatrix:
    """Compare probabilities of label 1 with the true labels, at a threshold of 0.5."""
    cells = np.bincount(2 * (labels > 0.5) + (probabilities > 0.5), minlength=4).tolist()
    return ConfusionMatrix(cells[3], cells[1], cells[0], cells[2])


def sum_matrices(matrices: Iterable[ConfusionMatrix]) -> ConfusionMatrix:
    """The confusion matrix of several sets of rows together."""
    return ConfusionMatrix(*map(sum, zip(*matrices, strict=True)))


def clearly_more(errors: float, others: float) -> bool:
    """Whether one count of errors exceeds another by more than the standard error of the gap."""
    return errors - others > math.sqrt(errors + others)


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
