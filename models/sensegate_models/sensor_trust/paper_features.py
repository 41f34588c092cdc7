"""The paper's neighbours and its two sets of features, as it gives them. Each row is a window."""

import numpy as np
from numpy.typing import NDArray

from sensegate_models.network import Floats
from sensegate_models.sensor_trust.features import BANDS, band_means, dct, pearson, standardise

NEAREST = 15
COEFFICIENTS = 100


def rank_neighbours(series: Floats, positions: Floats | None = None) -> NDArray[np.intp]:
    """Each sensor's fifteen nearest, best correlated first. Without positions, all the others."""
    unit = standardise(series)
    correlation = unit @ unit.T
    np.fill_diagonal(correlation, -np.inf)
    count = len(series) - 1
    if positions is not None and count > NEAREST:
        distance = np.linalg.norm(positions[:, None] - positions, axis=-1)
        np.fill_diagonal(distance, np.inf)
        far = np.argsort(distance, axis=1, kind="stable")[:, NEAREST:]
        np.put_along_axis(correlation, far, -np.inf, axis=1)
        count = NEAREST
    return np.argsort(-correlation, axis=1, kind="stable")[:, :count]


def correlation_features(windows: Floats, neighbours: Floats) -> Floats:
    """Ten bands of the DCT, then Pearson's coefficient with each neighbour (section 4.1)."""
    count = min(COEFFICIENTS, windows.shape[1] // BANDS * BANDS)
    return np.hstack([band_means(dct(windows, count)), pearson(windows, neighbours)])


def log_band_features(windows: Floats, neighbours: Floats) -> Floats:
    """The same with log magnitudes over the whole spectrum: signed coefficients cancel out."""
    centred = windows - windows.mean(axis=1, keepdims=True)
    magnitudes = band_means(np.abs(dct(centred, windows.shape[1] // BANDS * BANDS)))
    return np.hstack([np.log(magnitudes + 1e-3), pearson(windows, neighbours)])


def dempster_shafer_features(windows: Floats, neighbours: Floats, edges: Floats) -> Floats:
    """Canberra distances to each neighbour, of belief and then of plausibility (section 4.2)."""
    own, theirs = (belief_and_plausibility(each, edges) for each in (windows, neighbours))
    return np.hstack([canberra(a[:, None], b) for a, b in zip(own, theirs, strict=True)])


def belief_and_plausibility(windows: Floats, edges: Floats) -> tuple[Floats, Floats]:
    """For each bin of values, the mass that lies wholly within it, and the mass that touches it.

    The paper gives no mass function. Here each step from one reading to the next is equal
    evidence for the run of bins that it spans. Single readings would make the two the same.
    """
    bins = np.searchsorted(edges, windows).astype(np.int16)
    low = np.minimum(bins[..., :-1], bins[..., 1:])
    high = np.maximum(bins[..., :-1], bins[..., 1:])
    frame = range(len(edges) + 1)
    belief = [((low == at) & (high == at)).mean(axis=-1) for at in frame]
    plausibility = [((low <= at) & (at <= high)).mean(axis=-1) for at in frame]
    return np.stack(belief, -1, dtype=np.float32), np.stack(plausibility, -1, dtype=np.float32)


def canberra(first: Floats, second: Floats) -> Floats:
    size = np.abs(first) + np.abs(second)
    return np.asarray((np.abs(first - second) / np.where(size > 0, size, 1)).sum(axis=-1))
