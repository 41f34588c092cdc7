"""How well a model tells the two labels apart."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sensegate_models.network import Floats


class Confusion(NamedTuple):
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
        return _ratio(self.true_positives, self.true_positives + self.false_negatives)

    @property
    def fpr(self) -> float | None:
        return _ratio(self.false_positives, self.false_positives + self.true_negatives)


def confusion(chances: Floats, labels: Floats) -> Confusion:
    cells = np.bincount(2 * (labels > 0.5) + (chances > 0.5), minlength=4).tolist()
    return Confusion(cells[3], cells[1], cells[0], cells[2])


def pooled(counts: Iterable[Confusion]) -> Confusion:
    return Confusion(*map(sum, zip(*counts, strict=True)))


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
