"""The model's inputs: a window against its stream's past, its neighbours and its sibling.

Every feature is a ratio, so none depends on the unit, the climate or the make of sensor.
"""

from typing import NamedTuple

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust import gaps
from sensegate_models.sensor_trust import windows as w
from sensegate_models.sensor_trust.memory import NOBODY, Records, Rows
from sensegate_models.sensor_trust.profiles import expect, explained, implied

_LIMIT = 5.0


class Comparison(NamedTuple):
    features: Floats
    measures: Floats  # the summary's, with the two that need other streams
    error: Floats  # the window's mean distance from what the neighbours imply
    strays: Floats  # each block's distance from the closest prediction
    roughness: Floats  # beyond the usual, and beyond the neighbours'
    reasons: Rows  # the likeliest of REASONS, should the window be faulty


REASONS = ("stuck", "spiking", "noisy", "drifting from its neighbours", "out of its usual range")
STUCK, SPIKING, NOISY, DRIFTING, UNUSUAL = range(len(REASONS))


class Scene:
    """One window of every stream at a site."""

    def __init__(self, streams: Records, summary: w.Summary, window: int) -> None:
        self.streams, self.summary, self.hour = streams, summary, window % w.DAY_WINDOWS
        profiles = streams["profile"]
        # What a stream tells others: if they too are restless or far out, it is the weather.
        self._unrest = np.column_stack(
            [
                excess(summary.measures, profiles["usual"], profiles),
                squash(_beyond_range(summary.blocks, profiles) * 4),
            ]
        )
        theirs = of(summary.blocks, profiles["neighbours"])
        expected, clues = expect(profiles, theirs, self.hour * w.BLOCKS)
        self._strays = gaps.mean(summary.blocks - expected - explained(profiles, clues))

    def compare(self, rows: Rows, own: w.Summary, neighbours: Rows, siblings: Rows) -> Comparison:
        """Features for these streams, had `own` been their windows."""
        streams = self.streams[rows]
        profiles, measures = streams["profile"], own.measures.copy()
        usual, spread, scale = profiles["usual"], profiles["spread"], profiles["error"]

        theirs = of(self.summary.blocks, neighbours)
        each = implied(profiles, theirs)
        expected, clues = expect(profiles, theirs, self.hour * w.BLOCKS)
        errors, misses = own.blocks - expected, np.abs(own.blocks[:, None] - each)
        error, worst = gaps.mean(errors), gaps.highest(np.abs(errors))
        shifted = np.abs(own.blocks[:, None] - theirs - profiles["offsets"][..., None])
        unhabitual = _beyond(errors, *profiles["error_by_hour"][:, self.hour].T)
        closest = gaps.lowest(gaps.highest(misses))
        distances = [
            np.abs(error),
            worst,
            gaps.lowest(np.abs(errors)),
            unhabitual,
            closest,
            gaps.lowest(gaps.highest(shifted)),
            2 * (gaps.highest(errors) - gaps.lowest(errors)),
            np.abs(error - gaps.or_else(streams["recent_error"])),
            gaps.median(gaps.mean(np.abs(each - expected[:, None]))),
        ]
        measures[:, w.LIKE_NEIGHBOURS] = gaps.cosine(np.diff(own.blocks), np.diff(expected))
        if own.steps.size:  # a remembered window has the measure, and no steps
            measures[:, w.LIKE_SIBLING] = gaps.cosine(own.steps, of(self.summary.steps, siblings))
        kinship = usual[:, w.LIKE_SIBLING]
        sibling_moves = np.diff(of(self.summary.blocks, siblings))
        strays = errors - explained(profiles, clues)
        stray = measures[:, w.STRAY] = gaps.mean(strays)
        with_sibling = profiles["coupling"] * of(self._strays, siblings)
        sibling_stray = with_sibling * np.sign(stray) / profiles["stray"]

        over_high = excess(measures, profiles["high"], profiles)
        sizes = np.log(measures[:, w.SIZES] + profiles["floor"][:, None])
        beyond = _beyond_range(own.blocks, profiles)
        flat_share = np.minimum(measures[:, w.FLAT_RUN] / measures[:, w.COUNT], 2)
        over_usual = excess(measures, usual, profiles)
        around = gaps.median(of(self._unrest, neighbours).swapaxes(1, 2))
        columns = [
            over_usual,
            over_high,
            excess(measures, profiles["high_by_hour"][:, self.hour], profiles),
            around,
            of(self._unrest, siblings)[:, [w.STEP, w.JUMP, w.RANGE, -1]],
            (sizes[:, w.JUMP] - sizes[:, w.WIDE_BEND]) / 1.5,
            squash(10 * measures[:, w.JUMP] / spread),
            2 * flat_share,
            np.log(measures[:, w.COUNT]) / 2 - 1.5,
            np.log(measures[:, w.COUNT] / usual[:, w.COUNT]),
            np.log(profiles["windows"] / 48),
            2 * measures[:, w.MOMENTUM],
            2 * (measures - usual)[:, w.MOMENTUM],
            squash(4 * beyond),
            squash(4 * _beyond(own.blocks, *profiles["level_by_hour"][:, self.hour].T) / spread),
            squash(np.column_stack(distances) / scale[:, None]),
            squash(4 * closest / spread),
            squash(np.abs(stray) / profiles["stray"]),
            squash(gaps.highest(np.abs(strays)) / profiles["stray"]),
            squash(np.abs(stray) / profiles["stray_by_hour"][:, self.hour]),
            squash(np.abs(stray - with_sibling) / profiles["uncoupled"]),
            np.log(profiles["uncoupled"] / profiles["stray"]) * (with_sibling == with_sibling),
            np.log(profiles["stray"] / scale),
            np.sqrt((theirs == theirs).any(axis=2).sum(axis=1)),
            measures[:, w.LIKE_NEIGHBOURS],
            usual[:, w.LIKE_NEIGHBOURS] * (error == error),
            3 * measures[:, w.LIKE_SIBLING] * np.sign(kinship),
            3 * np.abs(kinship) * (measures[:, w.LIKE_SIBLING] > -2),
            gaps.cosine(np.diff(own.blocks), sibling_moves) * np.sign(kinship),
            np.sign(sibling_stray) * squash(np.abs(sibling_stray)),
        ]
        features = np.clip(gaps.or_else(np.column_stack(columns)), -_LIMIT, _LIMIT)

        # Spikes leave most readings as smooth as ever. Noise leaves none.
        lone = over_high[:, w.SPIKE] > over_high[:, w.BEND] + 1
        roughness = over_high[:, [w.BEND, w.WIDE_BEND]].max(axis=1)
        # Steps that the sibling channel used to share, and no longer does, are noise too.
        unshared = np.abs(kinship) - measures[:, w.LIKE_SIBLING] * np.sign(kinship)
        roughness = np.fmax(roughness, np.where(np.abs(kinship) > 0.25, 2 * unshared - 0.3, -1))
        signs = [  # in the order of REASONS
            np.where(flat_share > 0.2, 4 * over_high[:, w.FLAT_RUN], -_LIMIT),
            np.where(lone, np.fmax(over_high[:, w.SPIKE], roughness), -1),
            np.where(lone, -1, roughness),
            np.maximum(np.log(worst / scale + 1e-6) / 1.5 - 0.4, 0.1),
            np.where(error == error, -_LIMIT, squash(2 * beyond) + 0.1),
        ]
        reasons = gaps.or_else(np.column_stack(signs), -_LIMIT).argmax(axis=1)
        rougher = (over_usual[:, w.STEP] - gaps.or_else(around[:, w.STEP])) * 2
        return Comparison(features, measures, error, strays, gaps.or_else(rougher), reasons)


def excess(measures: Floats, reference: Floats, profiles: Records) -> Floats:
    """The sizes and the flat run, as logarithms of their ratios to a reference."""
    floors = np.ones((len(measures), w.FLAT_RUN + 1), np.float32)
    floors[:, w.SIZES] = profiles["floor"][:, None]
    ratios = (measures[:, : w.FLAT_RUN + 1] + floors) / (reference[:, : w.FLAT_RUN + 1] + floors)
    return np.asarray(np.log(ratios) / 1.5, np.float32)


def of(values: Floats, rows: Rows) -> Floats:
    picked = values[rows]
    picked[rows == NOBODY] = np.nan
    return picked


def _beyond(values: Floats, low: Floats, high: Floats) -> Floats:
    outside = np.maximum(gaps.highest(values) - high, low - gaps.lowest(values))
    return np.asarray(np.maximum(outside, 0))


def _beyond_range(blocks: Floats, profiles: Records) -> Floats:
    outside = _beyond(blocks, profiles["low_level"], profiles["high_level"])
    return np.asarray(outside / profiles["spread"])


def squash(ratios: np.ndarray) -> Floats:
    return np.asarray(np.log1p(ratios))
