"""Keeps single rows and constant columns out of what a gateway computes for a federated run.

An update shows the value of a column that never varies, and the difference of two runs' results
shows the row that was added between them. So constant columns are blanked, and a secret sample of
the rows is left out. The sample is the same while the rows are, and is drawn anew when any changes.
"""

import hashlib
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensegate_models.federation.aggregation import MIN_ROWS
from sensegate_models.federation.feature_encoding import FeatureEncoder
from sensegate_models.federation.fedem import Dataset, Examples, RowIndex, batches
from sensegate_models.federation.summaries import MAX_SHARE, MIN_MATCHES, tolerance
from sensegate_models.network import Floats

_MAX_LEFT_OUT = 0.25  # of a small set of rows; a larger one loses about MIN_ROWS
_MAX_INSPECTED_ROWS = 2000


class RowView(NamedTuple):
    """Some rows of a dataset, with some features set to zero.

    Attributes:
        kept: 1 for each feature that is kept, and 0 for each that is blanked.
    """

    dataset: Dataset
    rows: NDArray[np.int64]
    kept: Floats
    labels: Floats

    def select(self, rows: RowIndex) -> Examples:
        features, labels = self.dataset.select(self.rows[rows])
        features *= self.kept  # indexing by an array has made a copy
        return Examples(features, labels)


def view_of(
    dataset: Dataset,
    encoder: FeatureEncoder,
    blanked: Collection[str],
    rows: NDArray[np.int64] | None = None,
) -> RowView:
    """These rows of a dataset, by default all, without the features of the `blanked` columns."""
    rows = np.arange(len(dataset.labels)) if rows is None else rows
    kept = [name not in blanked for name in encoder.feature_columns] or [True]
    return RowView(dataset, rows, np.array(kept, np.float32), dataset.labels[rows])


def constant_columns(dataset: Dataset, encoder: FeatureEncoder) -> set[str]:
    """The numeric columns that have few numbers, or nearly always the same one other than zero."""
    stride = math.ceil(len(dataset.labels) / _MAX_INSPECTED_ROWS) or 1
    features = dataset.select(slice(None, None, stride)).features
    constant = set()
    for column, z_scores in zip(encoder.numeric, features.T, strict=False):
        logs = z_scores[z_scores != 0] * column.std + column.mean  # a missing number has z = 0
        usual = float(np.sort(logs)[len(logs) // 2]) if len(logs) else 0
        varying = np.count_nonzero(np.abs(logs - usual) > tolerance(usual))
        if abs(usual) > tolerance(usual):
            if varying < max(MIN_MATCHES, (1 - MAX_SHARE) * len(logs)):
                constant.add(column.name)
        elif 0 < varying < MIN_MATCHES:
            constant.add(column.name)
    return constant


def seed_of(secret: bytes, *datasets: Dataset) -> int:
    """A secret seed that changes whenever a row does."""
    digest = hashlib.blake2b(key=secret, digest_size=16)
    for dataset in datasets:
        for features, labels in batches(dataset):
            digest.update(features.sum(axis=1).tobytes() + labels.tobytes())
    return int.from_bytes(digest.digest())


def sample_rows(count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The indexes of the rows that are used, out of `count`."""
    return np.flatnonzero(rng.random(count) >= min(_MAX_LEFT_OUT, MIN_ROWS / max(count, 1)))
