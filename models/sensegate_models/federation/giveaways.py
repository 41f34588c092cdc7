"""Finds columns that tell the label by themselves, such as an attack's name or a row number."""

import numpy as np
from numpy.typing import NDArray

from sensegate_models.federation.frames import Frame

_SAMPLE_ROWS = 10_000
_LEAST_OF_A_LABEL = 25
_BINS = 256
_TELLING = 0.99  # mean recall of the two labels


def giveaways(frame: Frame, labels: NDArray[np.bool_]) -> list[str]:
    """The columns whose values, learned on half of the rows, give the other half's labels."""
    sample = np.random.default_rng(0).permutation(frame.rows)[:_SAMPLE_ROWS]
    labels = labels[sample]
    half = len(labels) // 2
    known, asked = labels[:half], labels[half:]
    if min(known.sum(), (~known).sum(), asked.sum(), (~asked).sum()) < _LEAST_OF_A_LABEL:
        return []
    found = []
    for name, logs, codes in zip(*frame, strict=True):
        logs, codes = logs[sample], codes[sample]
        edges = np.sort(logs)[:: -(-len(logs) // min(_BINS, half // 10))]
        keys = codes.astype(np.int64) * 2 * _BINS + np.searchsorted(edges, logs, side="right")
        groups = np.unique(keys, return_inverse=True)[1]
        votes = np.bincount(groups[:half], known - known.mean(), groups.max() + 1)
        guessed = votes[groups[half:]] >= 0
        if (guessed[asked].mean() + (~guessed[~asked]).mean()) / 2 >= _TELLING:
            found.append(name)
    return found


def warning(names: list[str]) -> str:
    listed = ", ".join(map(repr, names[:10])) + (" and more" if len(names) > 10 else "")
    return (
        f"Each of these columns gives the label away by itself: {listed}. "
        "Drop any that new traffic will not have, or that only reflects how this was recorded."
    )
