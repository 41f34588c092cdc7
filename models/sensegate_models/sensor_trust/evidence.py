"""From the network's logits to evidence of a fault, and how much of it a site should ask for."""

from collections.abc import Iterator
from math import log

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust.comparison import DRIFTING, Comparison, Scene, of
from sensegate_models.sensor_trust.course import advance
from sensegate_models.sensor_trust.learner import Learner
from sensegate_models.sensor_trust.memory import NOBODY, Flags, Nature, Records, Rows

_BATCH = 256
_SETTLED_WINDOWS = 36
_FIRST_CAUTION, _HIGHEST_THRESHOLD = 1.0, 5.0
_NEUTRAL, _WRONG = -1.5, 2.0  # logits
_ENOUGH_NEIGHBOURS, _FOR_EACH_MISSING = 4, 0.3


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
    compared = Comparison(*map(np.concatenate, zip(*looks, strict=True)))
    # A neighbour that has just gone wrong makes others look wrong. They get a second look.
    worse = (logits[neighbours] > np.maximum(logits, _WRONG)[:, None]) & (neighbours != NOBODY)
    if len(again := np.flatnonzero((logits > _NEUTRAL) & worse.any(axis=1))):
        second = look(again, np.where(worse, NOBODY, neighbours)[again])
        for name in Comparison._fields:
            getattr(compared, name)[np.searchsorted(rows, again)] = getattr(second, name)

    evidence = logits.copy()
    if len(rows):
        context = advance(scene, rows, compared, logits[rows])
        evidence[rows] = learner.in_context(logits[rows], context)
    # A profile expects more of its neighbours than the few that are left can give.
    usual = (streams["profile"]["neighbours"] != NOBODY).any(axis=1)
    present = (of(logits, neighbours) > -np.inf).sum(axis=1)
    evidence -= _FOR_EACH_MISSING * usual * np.maximum(_ENOUGH_NEIGHBOURS - present, 0)
    slight = rows[_is_slight(streams[rows], compared)]
    evidence[slight] = np.minimum(evidence[slight], thresholds[slight] - 0.5)
    return evidence, compared


def find_thresholds(streams: Records, past: Records, false_alarms: float) -> Floats:
    """For each stream, the evidence that sound windows of its quantity seldom reach."""
    lowest = 1.2 * log(0.009 / false_alarms)  # a calm week must not leave a hair trigger
    first = lowest + _FIRST_CAUTION
    thresholds = np.full(len(streams), first, np.float32)
    for members in _quantities(streams):
        seen = past["evidence"][members].astype(np.float32)
        if len(seen := seen[seen == seen]):
            weight = len(seen) / (len(seen) + 0.5 / false_alarms)
            thresholds[members] += weight * (np.quantile(seen, 1 - false_alarms) - first)
    return np.clip(thresholds, lowest, _HIGHEST_THRESHOLD)


def without(others: Rows, doubted: Flags) -> Rows:
    return np.where(doubted[others], NOBODY, others)


def batches(rows: Rows) -> list[Rows]:
    """Small enough to stay in the processor's cache."""
    return np.array_split(rows, len(rows) // _BATCH + 1)


def _is_slight(streams: Records, compared: Comparison) -> Flags:
    """Whether a drift is within what sensors differ by, or what the first days cannot rule out."""
    spread, tolerance = streams["profile"]["spread"], streams["tolerance"]
    known = tolerance > 0
    early = np.fmin(3 * spread, np.where(known, 4 * tolerance, np.nan))
    limit = np.where(known, 0.8 * tolerance, spread / 16)
    limit = np.maximum(limit, early * (streams["age"] < _SETTLED_WINDOWS))
    return np.asarray((compared.reasons == DRIFTING) & (np.abs(compared.error) < limit))


def _quantities(streams: Records) -> Iterator[Flags]:
    for quantity in np.unique(streams["quantity"][streams["nature"] == Nature.STEADY]):
        yield streams["quantity"] == quantity
