"""The cloud's half of FedEM, and the limits on what a node contributes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sensegate_models.network import Floats

# Statistics of fewer rows than this would say too much about each one.
MIN_ROWS = 20
MAX_UPDATE_NORM = 10.0


class Update(NamedTuple):
    change: Floats
    rows: int


def clipped(change: Floats) -> Floats:
    return change * (MAX_UPDATE_NORM / max(float(np.linalg.norm(change)), MAX_UPDATE_NORM))


def average(updates: Sequence[Update]) -> Floats:
    """The mean of the clipped changes, weighted by the rows behind each."""
    changes = [clipped(update.change) for update in updates]
    mean = np.average(changes, axis=0, weights=[update.rows for update in updates])
    return np.asarray(mean, np.float32)
