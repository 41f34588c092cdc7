"""The paper's method on a gateway's history, where streams have gaps and any period.

A history is an array of streams x windows x slots. A slot holds the last reading of five minutes,
or NaN. One reading, rather than a mean, makes fast and slow sensors look alike.
"""

import numpy as np
from numpy.typing import NDArray

from sensegate_models.network import Floats
from sensegate_models.sensor_trust.features import (
    BANDS,
    NEIGHBOURS,
    band_means,
    dct,
    pearson,
    standardise,
)

SLOT_SECONDS = 300
WINDOW_SLOTS = 24
WINDOW_SECONDS = SLOT_SECONDS * WINDOW_SLOTS
HISTORY_WINDOWS = 24
FEWEST_SLOTS = 16  # for a window to be judged
FEWEST_WINDOWS = 8  # for a stream's usual step to be known
QUIETEST_STEP = 0.04  # degC. A very still room must not make ordinary life look like noise.


def fill_gaps(history: Floats) -> Floats:
    """Interpolate each window's gaps. A window with too few readings becomes all NaN."""
    filled = history.copy()
    windows = filled.reshape(-1, WINDOW_SLOTS)
    known = ~np.isnan(windows)
    counts = known.sum(axis=1)
    windows[counts < FEWEST_SLOTS] = np.nan
    slots = np.arange(WINDOW_SLOTS)
    for row in np.flatnonzero((counts >= FEWEST_SLOTS) & (counts < WINDOW_SLOTS)):
        windows[row] = np.interp(slots, slots[known[row]], windows[row, known[row]])
    return filled


def usual_steps(history: Floats) -> Floats:
    """How far each stream moves in a slot in its livelier windows, or NaN if too few are known."""
    steps = np.abs(np.diff(history, axis=2))
    known = ~np.isnan(steps)
    pairs = known.sum(axis=2)
    usable = (~np.isnan(history)).sum(axis=2) >= FEWEST_SLOTS
    means = np.where(usable, np.nansum(steps, axis=2) / np.maximum(pairs, 1), np.nan)
    counts = usable.sum(axis=1)
    upper_quartile = np.sort(means, axis=1)[np.arange(len(history)), counts * 3 // 4]
    # A coarse sensor that flickers between two values is not noisy.
    resolution = np.nan_to_num(np.where(steps > 0, steps, np.inf).min(axis=(1, 2)), posinf=0)
    usual = np.maximum(np.maximum(upper_quartile, resolution / 2), QUIETEST_STEP)
    return np.where(counts >= FEWEST_WINDOWS, usual, np.nan).astype(np.float32)


def rank_neighbours(history: Floats) -> NDArray[np.intp]:
    """For each stream, the others that its history correlates with, best first."""
    series = standardise(history.reshape(len(history), -1))
    correlation = series @ series.T
    np.fill_diagonal(correlation, -np.inf)
    return np.argsort(-correlation, axis=1, kind="stable")[:, :-1]


def neighbour_windows(windows: Floats, ranking: NDArray[np.intp]) -> Floats:
    """Each stream's seven best neighbours among `windows`, which all cover the same two hours.

    Where there are fewer, they repeat, since zeros would read as disagreement.
    """
    chosen = np.full((len(windows), NEIGHBOURS, WINDOW_SLOTS), np.nan, np.float32)
    moving = np.ptp(windows, axis=1) > 0
    for stream, ranked in enumerate(ranking):
        best = ranked[moving[ranked]]
        if len(best):
            chosen[stream] = windows[best[np.arange(NEIGHBOURS) % len(best)]]
    return chosen


def window_features(windows: Floats, neighbours: Floats, usual_step: Floats) -> Floats:
    """Ten DCT bands and seven correlations for each window, all of about unit size.

    The bands are log magnitudes, in units of the stream's usual step and without the mean. The
    paper's signed, absolute bands would tie the model to one room's climate and one make of sensor.
    """
    relative = (windows - windows[:, :1]) / usual_step[:, None]
    magnitudes = band_means(np.abs(dct(relative, 2 * BANDS + 1)[:, 1:]))
    bands = np.log1p(magnitudes) / 1.5 - 1
    return np.hstack([bands, pearson(windows, neighbours)]).astype(np.float32)
