"""Faults that need no network: the few that are certain in any quantity, and the very slow."""

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust import gaps, recurrent
from sensegate_models.sensor_trust import windows as w
from sensegate_models.sensor_trust.memory import (
    HISTORY_WINDOWS,
    NOBODY,
    Flags,
    Nature,
    Records,
    Rows,
)

REASONS = (*recurrent.KINDS, "out of its usual range", "running backwards")
UNUSUAL, BACKWARDS = range(len(recurrent.KINDS), len(REASONS))
NO_FAULT = -1
_ANCHOR_WINDOWS = 180 * w.DAY_WINDOWS


def certain_faults(streams: Records, summary: w.Summary) -> Rows:
    """For each stream, one of REASONS or NO_FAULT."""
    profiles = streams["profile"]
    now, usual, high = summary.measures.T, profiles["usual"].T, profiles["high"].T
    floor, spread = profiles["floor"], profiles["spread"]
    meter = streams["nature"] == Nature.METER
    level = summary.tail[:, w.LAST]
    # Darkness, calm and a machine that is off all rest at the bottom of their range.
    may_rest = (np.abs(level) < spread / 10) | (np.abs(level - profiles["low_level"]) <= floor)
    restless = high[w.FLAT_RUN] < np.maximum(usual[w.COUNT] / 4, 1)
    frozen = (now[w.RANGE] == 0) & (now[w.FLAT_RUN] >= 8 * (high[w.FLAT_RUN] + 1))
    stuck = frozen & np.where(is_steady(streams), True, restless & ~may_rest)
    jitters = (now[w.MOMENTUM] < -0.3) & (now[w.COUNT] >= 12) & restless
    noisy = jitters & (now[w.BEND] > np.maximum(10 * (high[w.BEND] + floor), spread / 4))
    spiking = restless & (now[w.SPIKE] > np.maximum(30 * (high[w.JUMP] + floor), 10 * spread))
    backwards = meter & (now[w.FALLS] >= 2) & (high[w.FALLS] == 0)  # one fall is a reset
    # A quiet weekend says little of how lively a weekday may be.
    settled = ~meter & (profiles["windows"] >= 4 * w.DAY_WINDOWS)
    return np.select(
        [backwards, stuck & ~meter, noisy & settled, spiking & settled],
        [BACKWARDS, recurrent.STUCK, recurrent.NOISY, recurrent.SPIKING],
        NO_FAULT,
    )


def is_steady(streams: Records) -> Flags:
    return np.asarray((streams["nature"] == Nature.STEADY) & ~streams["profile"]["rests"])


def follow_creep(streams: Records, levels: Floats, sound: Flags) -> Flags:
    """Update how far each stream has crept from its neighbours, and say which have gone too far.

    A profile follows the last week, and would follow a drift that takes months. An anchor moves
    only against the neighbours, and very slowly, so seasons cancel and such a drift adds up.
    """
    profiles, neighbours = streams["profile"], streams["profile"]["neighbours"]
    streams["anchor"] = gaps.or_else(streams["anchor"], levels)
    moved = np.where(sound, levels - streams["anchor"], np.nan)
    lead = moved - gaps.median(np.where(neighbours == NOBODY, np.nan, moved[neighbours]))
    known = lead == lead
    age = streams["anchored_windows"] = gaps.or_else(streams["anchored_windows"]) + known
    young = age <= HISTORY_WINDOWS
    streams["anchor"] += gaps.or_else(lead) / np.where(young, np.maximum(age, 1), _ANCHOR_WINDOWS)
    creep = gaps.or_else(streams["creep"])
    streams["creep"] = creep + np.where(known & ~young, lead - creep, 0) / w.DAY_WINDOWS
    distance = np.abs(streams["creep"])
    others = np.where(neighbours == NOBODY, np.nan, distance[neighbours])
    limit = np.maximum(
        np.maximum(0.6 * profiles["spread"], 4 * profiles["error"]), 5 * gaps.median(others)
    )
    return np.asarray(is_steady(streams) & (distance > limit) & ((others >= 0).sum(axis=1) >= 2))
