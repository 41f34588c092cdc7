"""From the networks' logits to evidence of a fault, and how much of it a site should ask for."""

from math import log
from typing import NamedTuple

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust import course, gaps
from sensegate_models.sensor_trust.comparison import Comparison, Scene
from sensegate_models.sensor_trust.learner import Learner
from sensegate_models.sensor_trust.memory import NOBODY, Flags, Nature, Records, Rows

_BATCH = 256
_FIRST_CAUTION, _HIGHEST_THRESHOLD = 1.0, 5.0
_YOUNG_CAUTION, _SETTLED_WINDOWS = 2.0, 48  # a quiet weekend says little of a weekday
_NEUTRAL, _WRONG = -1.5, 2.0  # logits


class Weighed(NamedTuple):
    evidence: Floats
    kinds: Rows
    compared: Comparison


def weigh(learner: Learner, scene: Scene, past: Records, rows: Rows, neighbours: Rows) -> Weighed:
    """The evidence against the streams in `rows`, whose courses move on by this window."""
    streams = scene.streams
    logits = np.full(len(streams), np.nan, np.float32)
    siblings = without(streams["sibling"], streams["suspect_run"] > 0)

    def look(rows: Rows, neighbours: Rows) -> Comparison:
        compared = scene.compare(rows, scene.summary.of(rows), neighbours, siblings[rows])
        if len(rows):
            logits[rows] = learner.first_look(compared.features)
        return compared

    looks = [look(batch, neighbours[batch]) for batch in batches(rows)]
    compared = Comparison(*map(np.concatenate, zip(*looks, strict=True)))
    # A neighbour that has just gone wrong makes others look wrong. They get a second look.
    worse = (logits[neighbours] > np.maximum(logits, _WRONG)[:, None]) & (neighbours != NOBODY)
    if len(again := np.flatnonzero((logits > _NEUTRAL) & worse.any(axis=1))):
        second = look(again, np.where(worse, NOBODY, neighbours)[again])
        for whole, new in zip(compared, second, strict=True):
            whole[np.searchsorted(rows, again)] = new

    told = np.full((len(streams), 3), np.nan, np.float32)
    told[rows] = course.report(scene, rows, compared, logits[rows])
    evidence, kinds = np.empty(len(rows), np.float32), np.empty(len(rows), np.intp)
    impressions = streams["course"]["impressions"]
    for places in batches(np.arange(len(rows))) if len(rows) else ():
        batch, part = rows[places], Comparison(*(whole[places] for whole in compared))
        context = course.advance(scene, past, batch, part, told)
        found = learner.recurrent.step(context, gaps.or_else(impressions[batch]))
        evidence[places] = found.logits + learner.amendment(part.features, logits[batch])
        kinds[places], impressions[batch] = found.kinds, found.impressions
    return Weighed(evidence, kinds, compared)


def find_thresholds(streams: Records, past: Records, false_alarms: float) -> Floats:
    """For each stream, the evidence that sound windows of its quantity seldom reach."""
    lowest = 1.2 * log(0.013 / false_alarms)  # a calm week must not leave a hair trigger
    first, wider = lowest + _FIRST_CAUTION, min(5 * false_alarms, 0.5)
    thresholds = np.full(len(streams), first, np.float32)
    evidence = past["evidence"].astype(np.float32)
    for quantity in np.unique(streams["quantity"][streams["nature"] == Nature.STEADY]):
        members = np.flatnonzero(streams["quantity"] == quantity)
        seen = evidence[members]
        if len(seen := np.sort(seen[seen == seen])):
            weight = len(seen) / (len(seen) + 0.5 / false_alarms)
            # Real glitches lie among the highest, so the tail is also estimated from lower down.
            rare, common = (seen[int(len(seen) * (1 - share))] for share in (false_alarms, wider))
            reached = min(rare, common + log(wider / false_alarms))
            thresholds[members] += weight * (reached - first)
    youth = np.maximum(1 - gaps.or_else(streams["profile"]["windows"]) / _SETTLED_WINDOWS, 0)
    return np.asarray(np.clip(thresholds, lowest, _HIGHEST_THRESHOLD) + _YOUNG_CAUTION * youth)


def without(others: Rows, doubted: Flags) -> Rows:
    return np.where(doubted[others], NOBODY, others)


def batches(rows: Rows) -> list[Rows]:
    """Small enough to stay in the processor's cache."""
    return np.array_split(rows, len(rows) // _BATCH + 1)
