"""The paper's correlation features. Time runs along the last axis."""

import numpy as np

from sensegate_models.network import Floats

BANDS = 10
NEIGHBOURS = 7
FEATURES = BANDS + NEIGHBOURS


def dct(windows: Floats, count: int) -> Floats:
    """The first `count` coefficients of the discrete cosine transform (equation 1)."""
    length = windows.shape[-1]
    angles = np.pi / length * np.outer(np.arange(length) + 0.5, np.arange(count))
    return np.asarray(windows @ np.cos(angles), np.float32)


def band_means(coefficients: Floats) -> Floats:
    """The mean of each of ten equal frequency bands."""
    *rows, count = coefficients.shape
    return np.asarray(coefficients.reshape(*rows, BANDS, count // BANDS).mean(axis=-1))


def standardise(series: Floats) -> Floats:
    """Centred and of length one, so that a dot product is Pearson's coefficient.

    Gaps (NaN) and flat series become zeros, which correlate with nothing.
    """
    known = ~np.isnan(series)
    # Taking the maximum off first leaves a flat series exactly zero, whatever the rounding.
    shifted = np.where(known, series - np.fmax.reduce(series, axis=-1, keepdims=True), 0)
    mean = shifted.sum(axis=-1, keepdims=True) / np.maximum(known.sum(axis=-1, keepdims=True), 1)
    centred = np.where(known, shifted - mean, 0)
    length = np.linalg.norm(centred, axis=-1, keepdims=True)
    return np.asarray(centred / np.maximum(length, 1e-12), np.float32)


def pearson(windows: Floats, neighbours: Floats) -> Floats:
    """Each window's correlation with each of its neighbours' windows (equation 2)."""
    return np.asarray(np.einsum("wt,wnt->wn", standardise(windows), standardise(neighbours)))
