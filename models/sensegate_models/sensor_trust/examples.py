"""Labelled rows from unlabelled history: each window as it was, and with a synthetic fault."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensegate_models.network import Floats
from sensegate_models.sensor_trust.features import FEATURES
from sensegate_models.sensor_trust.synthesis import drift, random_walk_infill
from sensegate_models.sensor_trust.windows import (
    fill_gaps,
    neighbour_windows,
    rank_neighbours,
    usual_steps,
    window_features,
)

# A fault's steps, in multiples of the stream's usual step.
SMALLEST_FAULT, LARGEST_FAULT = 3.0, 15.0
DRIFT_SHARE = 0.25


class Examples(NamedTuple):
    features: Floats
    labels: NDArray[np.int8]  # 1 is faulty
    windows: NDArray[np.intp]  # which window of the history each row came from


def make_examples(history: Floats, rng: np.random.Generator) -> Examples:
    """Equal numbers of clean and faulty rows, from streams that are each other's neighbours."""
    usual, ranking, filled = usual_steps(history), rank_neighbours(history), fill_gaps(history)
    features = [np.empty((0, FEATURES), np.float32)]
    labels: list[int] = []
    origins: list[int] = []
    for index, windows in enumerate(filled.swapaxes(0, 1)):
        usable = (np.ptp(windows, axis=1) > 0) & ~np.isnan(usual)
        clean, steps = windows[usable], usual[usable]
        neighbours = neighbour_windows(windows, ranking)[usable]
        for label, version in enumerate((clean, _with_faults(clean, steps, rng))):
            features.append(window_features(version, neighbours, steps))
            labels += [label] * len(clean)
            origins += [index] * len(clean)
    return Examples(np.vstack(features), np.array(labels, np.int8), np.array(origins, np.intp))


def _with_faults(windows: Floats, usual_step: Floats, rng: np.random.Generator) -> Floats:
    column = (len(windows), 1)
    sizes = np.exp(rng.uniform(np.log(SMALLEST_FAULT), np.log(LARGEST_FAULT), column))
    sigma = (usual_step[:, None] * sizes).astype(np.float32)
    rate = (sigma * rng.uniform(-0.5, 0.5, column)).astype(np.float32)
    # The paper cuts a day into 11 segments, so a window is about one, and has no midpoint.
    walked = random_walk_infill(windows, sigma, 0, rng)
    drifted = drift(windows, rate, sigma, np.inf, rng)
    return np.where(rng.random(column) < DRIFT_SHARE, drifted, walked)
