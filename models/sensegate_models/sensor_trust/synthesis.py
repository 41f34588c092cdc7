"""The paper's two ways to make untrustworthy data from trustworthy data. Each row is a series."""

from itertools import pairwise

import numpy as np

from sensegate_models.network import Floats


def random_walk_infill(
    series: Floats, sigma: float | Floats, midpoints: int, rng: np.random.Generator
) -> Floats:
    """RWI (Algorithm 1): each segment becomes a random walk, pivoted to the segment's slope.

    `sigma` is the deviation of one step: a number, or a column with one for each row.
    """
    walked = series.copy()
    edges = np.unique(np.linspace(0, series.shape[1] - 1, midpoints + 2).round().astype(int))
    for first, last in pairwise(edges):
        segment = slice(first + 1, last + 1)
        start = walked[:, [first]]
        lags = np.arange(1, last - first + 1)
        walk = (sigma * rng.standard_normal((len(series), len(lags)))).cumsum(axis=1)
        missing_slope = (series[:, segment] - start - walk) @ lags / (lags @ lags)
        walked[:, segment] = start + walk + np.outer(missing_slope, lags)
    return walked


def drift(
    series: Floats,
    rate: float | Floats,
    sigma: float | Floats,
    limit: float,
    rng: np.random.Generator,
) -> Floats:
    """Drift: add up a constant and Gaussian noise at each step, until the sum reaches `limit`."""
    offset = (rate + sigma * rng.standard_normal(series.shape)).cumsum(axis=1)
    reached = np.logical_or.accumulate(np.abs(offset) >= limit, axis=1)
    return np.asarray(series + np.where(reached, np.copysign(limit, rate), offset), np.float32)
