"""From the network's logits to evidence of a fault, and how much of it a site should ask for."""

from collections.abc import Iterator
from math import log

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust import gaps
from sensegate_models.sensor_trust.comparison import DRIFTING, Comparison, Scene
from sensegate_models.sensor_trust.learner import Learner
from sensegate_models.sensor_trust.memory import NOBODY, Flags, Nature, Records, Rows

_BATCH = 256
_SETTLED_WINDOWS = 28
_FIRST_THRESHOLD, _HIGHEST_THRESHOLD = 4.0, 7.0
# Faults last, so part of a window's evidence above the neutral level is carried to the next.
_NEUTRAL, _CARRIED, _MOST_CARRIED = -1.5, 0.7, 3.0
# When the typical stream looks odder than this, it is the weather, and all are excused a little.
_CALM, _MOST_EXCUSED, _FEWEST_WITNESSES = -4.8, 4.5, 4


def weigh(
    learner: Learner, scene: Scene, rows: Rows, neighbours: Rows, thresholds: Floats
) -> tuple[Floats, Comparison]:
    """The evidence against every stream, and the comparisons of those in `rows`."""
    streams = scene.streams
    logits = np.full(len(streams), np.nan, np.float32)
    siblings = without(streams["sibling"], streams["suspect_run"] > 0)

    def look(rows: Rows, neighbours: Rows) -> Comparison:
        compared = scene.compare(rows, scene.summary.of(rows), neighbours, siblings[rows])
        if len(rows):
            logits[rows] = learner.logits(compared.features)
        return compared

    looks = [look(batch, neighbours[batch]) for batch in batches(rows)]
    # A neighbour that has just gone wrong makes others look wrong. They get a second look.
    worse = (logits[neighbours] > np.maximum(logits, thresholds)[:, None]) & (neighbours != NOBODY)
    if len(again := np.flatnonzero((logits > _NEUTRAL) & worse.any(axis=1))):
        look(again, np.where(worse, NOBODY, neighbours)[again])

    evidence = logits + np.clip(
        _CARRIED * gaps.or_else(streams["evidence"] - _NEUTRAL), 0, _MOST_CARRIED
    )
    for members in _quantities(streams):
        witnesses = logits[members & (logits == logits)]
        if len(witnesses) >= _FEWEST_WITNESSES:
            evidence[members] -= np.clip(np.median(witnesses) - _CALM, 0, _MOST_EXCUSED)
    compared = Comparison(*map(np.concatenate, zip(*looks, strict=True)))
    slight = rows[_is_slight(streams[rows], compared)]
    evidence[slight] = np.minimum(evidence[slight], thresholds[slight] - 0.5)
    return evidence, compared


def find_thresholds(streams: Records, past: Records, false_alarms: float) -> Floats:
    """For each stream, the evidence that sound windows of its quantity seldom reach."""
    thresholds = np.full(len(streams), _FIRST_THRESHOLD, np.float32)
    for members in _quantities(streams):
        seen = past["evidence"][members].astype(np.float32)
        if len(seen := seen[seen == seen]):
            weight = len(seen) / (len(seen) + 0.5 / false_alarms)
            thresholds[members] += weight * (np.quantile(seen, 1 - false_alarms) - _FIRST_THRESHOLD)
    lowest = 1.5 * log(0.027 / false_alarms)  # a calm week must not leave a hair trigger
    return np.clip(thresholds, lowest, _HIGHEST_THRESHOLD)


def without(others: Rows, doubted: Flags) -> Rows:
    return np.where(doubted[others], NOBODY, others)


def batches(rows: Rows) -> list[Rows]:
    """Small enough to stay in the processor's cache."""
    return np.array_split(rows, len(rows) // _BATCH + 1)


def _is_slight(streams: Records, compared: Comparison) -> Flags:
    """Whether a drift is within what sensors differ by, or what the first days cannot rule out."""
    profiles = streams["profile"]
    young = profiles["windows"] < _SETTLED_WINDOWS
    tolerance = np.where(streams["tolerance"] > 0, streams["tolerance"], profiles["spread"] / 12)
    limit = np.maximum(tolerance, 3 * profiles["spread"] * young)
    return np.asarray((compared.reasons == DRIFTING) & (np.abs(compared.error) < limit))


def _quantities(streams: Records) -> Iterator[Flags]:
    for quantity in np.unique(streams["quantity"][streams["nature"] == Nature.STEADY]):
        yield streams["quantity"] == quantity
