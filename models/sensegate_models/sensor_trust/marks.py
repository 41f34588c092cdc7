"""An operator's few labels, spread to the windows that look like the marked ones."""

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust.comparison import Scene
from sensegate_models.sensor_trust.detector import Detector
from sensegate_models.sensor_trust.learner import examples
from sensegate_models.sensor_trust.memory import (
    COURSE,
    FEATURES,
    HISTORY_WINDOWS,
    Flags,
    Rows,
    blank,
    measures_of,
)
from sensegate_models.sensor_trust.windows import COUNT, TAIL, Summary

_MOST_OTHERS = 600
_LINKS = 7
_STEPS = 30
_FADING = 0.9  # a label weakens with each link, so it stays among windows that are alike
_LEAST_SHARE = 0.2
_LESSONS = 10


def mark(detector: Detector, rows: Rows, first: int, last: int, faulty: bool) -> tuple[int, int]:
    """Label these streams' windows. Gives how many were marked, and how many others it reached."""
    past, streams = detector.past, detector.streams
    windows = detector.window - (detector.window - np.arange(HISTORY_WINDOWS)) % HISTORY_WINDOWS
    marked = np.zeros(past.shape, bool)
    heard = measures_of(past[rows])[..., COUNT] > 0
    marked[rows] = heard & (windows >= first) & (windows <= last)
    if not marked.any():
        return 0, 0
    past["sound"][marked], past["evidence"][marked] = not faulty, np.nan
    reached = _teach(detector, marked, faulty) if (marked & past["judged"]).any() else 0
    if not faulty and last >= detector.window:
        # It is right as it is now, so what it was before its trouble no longer counts.
        for row in rows[streams["suspect_run"][rows] > 0]:
            past["sound"][row] = marked[row]
            streams["profile"]["windows"][row] = streams["suspect_run"][row] = streams["age"][
                row
            ] = 0
            streams["course"][row] = blank(COURSE)
            for name in ("recent_error", "anchor", "anchored_windows", "creep"):
                streams[name][row] = np.nan
    detector.refit(rows)
    return int(marked.sum()), reached


def _teach(detector: Detector, marked: Flags, faulty: bool) -> int:
    past, quantities = detector.past, detector.streams["quantity"]
    rng = np.random.default_rng(int(marked.sum()))
    alike = np.isin(quantities, quantities[marked.any(axis=1)])[:, None]
    labelled = rng.permutation(np.argwhere(marked & past["judged"]))[:HISTORY_WINDOWS]
    others = rng.permutation(np.argwhere(alike & past["judged"] & ~marked))[:_MOST_OTHERS]
    rows, places = np.vstack([labelled, others]).T
    features = _recall(detector, rows, places)
    taught = propagate(features, np.arange(len(rows)) < len(labelled)) > _LEAST_SHARE
    labels = np.full(taught.sum(), faulty)
    detector.learner.teach(examples(features[taught], labels, rows[taught], detector.window))
    for _ in range(_LESSONS):
        detector.learner.take_lesson(rng)
    return len(labels) - len(labelled)


def _recall(detector: Detector, rows: Rows, places: Rows) -> Floats:
    """The features of remembered windows. Keeping them would double what is saved."""
    streams, features = detector.streams, np.empty((len(rows), FEATURES), np.float32)
    steps, tails = np.empty((len(streams), 0), "f4"), np.empty((len(streams), TAIL), "f4")
    for place in np.unique(places):
        then, wanted = detector.past[:, place], rows[places == place]
        summary = Summary(measures_of(then), then["blocks"], steps, tails)
        links = streams["profile"]["neighbours"][wanted], streams["sibling"][wanted]
        scene = Scene(streams, summary, place)
        features[places == place] = scene.compare(wanted, summary.of(wanted), *links).features
    return features


def propagate(features: Floats, labelled: Flags) -> Floats:
    """Label propagation over each row's nearest rows: how much of the label reaches each.

    The study's is scikit-learn's, which the agent lacks, and which needs labels of both kinds.
    """
    squares = (features * features).sum(axis=1)
    distances = squares[:, None] + squares - 2 * features @ features.T
    nearest = np.argsort(distances, axis=1)[:, : _LINKS + 1]
    shares = labelled.astype(np.float32)
    for _ in range(_STEPS):
        shares = np.where(labelled, 1, _FADING * shares[nearest].mean(axis=1))
    return shares
