"""The model's inputs: a window against its stream's past, its neighbours and its sibling.

Every feature is a ratio, so none depends on the unit, the climate or the make of sensor.
"""

from typing import NamedTuple

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust import gaps, texture
from sensegate_models.sensor_trust import windows as w
from sensegate_models.sensor_trust.memory import NEIGHBOURS, NOBODY, Records, Rows
from sensegate_models.sensor_trust.profiles import expect, explained, implied

_LIMIT = 5.0
_BEYOND = -1  # the last column of a stream's unrest

Columns = list[np.ndarray]  # of features, with one row for each stream


class Comparison(NamedTuple):
    features: Floats
    measures: Floats  # the summary's, with those that need other streams
    error: Floats  # the window's mean distance from what the neighbours imply
    strays: Floats  # each block's distance from the closest prediction


class Scene:
    """One window of every stream at a site."""

    def __init__(self, streams: Records, summary: w.Summary, window: int) -> None:
        self.streams, self.summary = streams, summary
        self.window, self.hour = window, window % w.DAY_WINDOWS
        profiles = streams["profile"]
        # What a stream tells others: if they too are restless or far out, it is the weather.
        over_usual = _excess(summary.measures, profiles["usual"], profiles)
        beyond = squash(_beyond_range(summary.blocks, profiles) * 4)
        self._unrest = np.column_stack([over_usual, beyond])
        self.levels = gaps.mean(summary.blocks)
        self.habits = gaps.mean(profiles["level_by_hour"][:, self.hour])
        theirs = of(summary.blocks, profiles["neighbours"])
        expected, clues = expect(profiles, theirs, self.hour * w.BLOCKS)
        strays = summary.blocks - expected - explained(profiles, clues)
        self._strays = gaps.or_else(gaps.mean(strays), self.levels - self.habits)

        # The whole site is a rough guide, but needs no history and outlasts any one neighbour.
        groups = np.unique(streams["quantity"], return_inverse=True)[1]
        left_out = np.where(streams["suspect_run"] > 0, np.nan, 0).astype(np.float32)
        levels = self.levels + left_out
        level, peers = gaps.group_medians(levels, groups)
        scatter = gaps.group_medians(np.abs(levels - level), groups)[0]
        step = gaps.group_medians(summary.measures[:, w.STEP] + left_out, groups)[0]
        peers -= levels == levels
        self._site = np.where(peers > 0, [level, scatter, step, peers], np.nan)

    def compare(self, rows: Rows, own: w.Summary, neighbours: Rows, siblings: Rows) -> Comparison:
        """Features for these streams, had `own` been their windows."""
        streams = self.streams[rows]
        profiles, measures = streams["profile"], own.measures.copy()
        around = gaps.median_of_few(of(self._unrest, neighbours))
        measures[:, w.UNREST] = around[:, w.STEP]

        theirs = of(self.summary.blocks, neighbours)
        expected, clues = expect(profiles, theirs, self.hour * w.BLOCKS)
        error = gaps.mean(own.blocks - expected)
        strays = own.blocks - expected - explained(profiles, clues)
        # With no neighbours, a stream can only stray from its own habits.
        strays = np.where((error == error)[:, None], strays, own.blocks - self.habits[rows, None])
        measures[:, w.STRAY] = gaps.mean(strays)
        measures[:, w.LIKE_NEIGHBOURS] = gaps.cosine(np.diff(own.blocks), np.diff(expected))
        columns: Columns = [
            around,
            *self._against_neighbours(streams, own.blocks, theirs, expected, strays),
            measures[:, w.LIKE_NEIGHBOURS],
            profiles["usual"][:, w.LIKE_NEIGHBOURS] * (error == error),
            *self._against_site(rows, profiles, own.blocks, measures),
            *self._against_sibling(profiles, own, measures, siblings),
            *self._against_past(profiles, own.blocks, measures),
            *_leap(profiles, measures),
        ]
        return Comparison(bounded(columns), measures, error, strays)

    def _against_neighbours(
        self, streams: Records, blocks: Floats, theirs: Floats, expected: Floats, strays: Floats
    ) -> Columns:
        profiles = streams["profile"]
        each, errors = implied(profiles, theirs), blocks - expected
        error = gaps.mean(errors)
        closest = gaps.lowest(gaps.highest(np.abs(blocks[:, None] - each)))
        shifted = np.abs(blocks[:, None] - theirs - profiles["offsets"][..., None])
        distances = [
            np.abs(error),
            gaps.highest(np.abs(errors)),
            gaps.lowest(np.abs(errors)),
            _beyond(errors, *profiles["error_by_hour"][:, self.hour].T),
            closest,
            gaps.lowest(gaps.highest(shifted)),
            2 * (gaps.highest(errors) - gaps.lowest(errors)),
            np.abs(error - gaps.or_else(streams["recent_error"])),
            gaps.median(gaps.mean(np.abs(each - expected[:, None]))),
        ]
        stray, present = np.abs(gaps.mean(strays)) + 0 * error, (theirs == theirs).any(axis=2)
        return [
            squash(np.column_stack(distances) / profiles["error"][:, None]),
            squash(4 * closest / profiles["spread"]),
            squash(stray / profiles["stray"]),
            squash(gaps.highest(np.abs(strays)) / profiles["stray"]) + 0 * error,
            squash(stray / profiles["stray_by_hour"][:, self.hour]),
            np.log(profiles["stray"] / profiles["error"]),
            np.log(10 * profiles["stray"] / profiles["spread"]),
            squash(np.abs(gaps.mean(errors - strays)) / profiles["stray"]),
            2 * gaps.total(np.abs(profiles["clue_weights"][:, :NEIGHBOURS]) * ~present),
            np.sqrt(present.sum(axis=1)),
            np.sqrt((profiles["neighbours"] != NOBODY).sum(axis=1)),
        ]

    def _against_site(
        self, rows: Rows, profiles: Records, blocks: Floats, measures: Floats
    ) -> Columns:
        """Also fills in the measures that need the site."""
        (level, scatter, step, peers), floor = self._site[:, rows], profiles["floor"]
        over = measures[:, w.OVER_SITE] = gaps.mean(blocks) - level
        rougher = np.log((measures[:, w.STEP] + floor) / (step + floor))
        measures[:, w.ROUGHER_THAN_SITE] = rougher
        usual, side, scale = profiles["usual"], np.sign(measures[:, w.STRAY]), stray_scale(profiles)
        return [
            squash(peers) / 2,
            squash(scatter / scale),
            signed(over * side / scale),
            squash(np.abs(over) / (scatter + scale / 4)),
            signed((over - usual[:, w.OVER_SITE]) * side / scale),
            signed(usual[:, w.OVER_SITE] * side / scale),
            rougher,
            rougher - usual[:, w.ROUGHER_THAN_SITE],
        ]

    def _against_sibling(
        self, profiles: Records, own: w.Summary, measures: Floats, siblings: Rows
    ) -> Columns:
        """Also fills in the measures that need the sibling."""
        unrest = of(self._unrest, siblings)
        measures[:, w.SIBLING_UNREST] = unrest[:, w.STEP]
        if own.steps.size:  # a remembered window has these measures, and no steps
            steps = of(self.summary.steps, siblings)
            measures[:, w.LIKE_SIBLING] = gaps.cosine(own.steps, steps)
            slots = gaps.or_else(measures[:, [w.LEAP_SLOT]]).astype(int) + np.arange(-1, 2)
            then = np.take_along_axis(np.abs(steps), slots.clip(0, w.WINDOW_SLOTS - 1), axis=1)
            measures[:, w.SIBLING_LEAP] = gaps.ratio(gaps.highest(then), gaps.mean(np.abs(steps)))
        kinship, stray = profiles["usual"][:, w.LIKE_SIBLING], measures[:, w.STRAY]
        moves = np.diff(of(self.summary.blocks, siblings))
        coupled, scale = profiles["coupling"] * of(self._strays, siblings), stray_scale(profiles)
        return [
            unrest[:, [w.STEP, w.JUMP, w.RANGE, _BEYOND]],
            squash(measures[:, w.SIBLING_LEAP]),
            squash(np.abs(stray - coupled) / profiles["uncoupled"]),
            np.log(profiles["uncoupled"] / scale) * (coupled == coupled),
            signed(coupled * np.sign(stray) / scale),
            3 * measures[:, w.LIKE_SIBLING] * np.sign(kinship),
            3 * np.abs(kinship) * (measures[:, w.LIKE_SIBLING] > -2),
            gaps.cosine(np.diff(own.blocks), moves) * np.sign(kinship),
        ]

    def _against_past(self, profiles: Records, blocks: Floats, measures: Floats) -> Columns:
        usual, spread, floor = profiles["usual"], profiles["spread"], profiles["floor"][:, None]
        surprises = texture.surprises(
            texture.traits(measures, floor), profiles["traits"], profiles["whitener"]
        )
        sizes = np.log(measures[:, w.SIZES] + floor / 4)
        return [
            _excess(measures, usual, profiles),
            _excess(measures, profiles["high"], profiles),
            _excess(measures, profiles["high_by_hour"][:, self.hour], profiles),
            signed(surprises),
            squash(gaps.mean(surprises * surprises)),
            sizes[:, w.BEND :] - sizes[:, [w.STEP]],
            np.log(measures[:, w.STEP] / floor[:, 0] + 0.1) / 2,
            squash(10 * measures[:, w.JUMP] / spread),
            2 * np.minimum(measures[:, w.FLAT_RUN] / measures[:, w.COUNT], 2),
            np.log(measures[:, w.COUNT]) / 2 - 1.5,
            np.log(measures[:, w.COUNT] / usual[:, w.COUNT]),
            np.log(profiles["windows"] / 48),
            profiles["borrowed"],
            2 * measures[:, w.MOMENTUM],
            2 * (measures - usual)[:, w.MOMENTUM],
            squash(4 * _beyond_range(blocks, profiles)),
            squash(4 * _beyond(blocks, *profiles["level_by_hour"][:, self.hour].T) / spread),
        ]


def _leap(profiles: Records, measures: Floats) -> Columns:
    size = np.abs(measures[:, w.LEAP])
    return [
        squash(leap_sharpness(profiles, measures)),
        squash(size / (profiles["high"][:, w.JUMP] + profiles["floor"])),
        squash(10 * size / profiles["spread"]),
        np.clip(gaps.ratio(measures[:, w.WITH_LEAP] * np.sign(measures[:, w.LEAP]), size), -2, 2),
        squash(measures[:, w.LEAP_GAP]) / 2,
        squash(measures[:, w.LONGEST_GAP] / w.WINDOW_SLOTS),
        squash(_missed(profiles, measures[:, w.LEAP_GAP])) / 2,
        measures[:, w.LEAP_SLOT] / w.WINDOW_SLOTS,
    ]


def leap_sharpness(profiles: Records, measures: Floats) -> Floats:
    """The leap against the steps beside it."""
    beside = gaps.or_else(measures[:, w.BESIDE_LEAP], profiles["usual"][:, w.STEP])
    gap = measures[:, w.LEAP_GAP]
    allowed = (beside + profiles["floor"]) * np.sqrt(1 + _missed(profiles, gap))
    allowed += profiles["high"][:, w.RANGE] * gap / w.WINDOW_SLOTS / 3
    return np.asarray(np.abs(measures[:, w.LEAP]) / allowed)


def _missed(profiles: Records, gap: Floats) -> Floats:
    """How many readings would usually have come in a gap of so many slots."""
    return np.asarray(np.maximum(gap * profiles["usual"][:, w.COUNT] / w.WINDOW_SLOTS - 1, 0))


def stray_scale(profiles: Records) -> Floats:
    return gaps.or_else(profiles["stray"], profiles["spread"] / 4)


def of(values: Floats, rows: Rows) -> Floats:
    picked = values[rows]
    picked[rows == NOBODY] = np.nan
    return picked


def bounded(columns: Columns) -> Floats:
    """Side by side, as a network's inputs."""
    return np.asarray(np.clip(gaps.or_else(np.column_stack(columns)), -_LIMIT, _LIMIT))


def squash(ratios: np.ndarray) -> Floats:
    return np.asarray(np.log1p(ratios))


def signed(ratios: np.ndarray) -> Floats:
    return np.asarray(np.copysign(squash(np.abs(ratios)), ratios))


def _excess(measures: Floats, reference: Floats, profiles: Records) -> Floats:
    """The sizes and the flat run, as logarithms of their ratios to a reference."""
    floors = np.ones((len(measures), w.FLAT_RUN + 1), np.float32)
    floors[:, w.SIZES] = profiles["floor"][:, None]
    ratios = (measures[:, : w.FLAT_RUN + 1] + floors) / (reference[:, : w.FLAT_RUN + 1] + floors)
    return np.asarray(np.log(ratios) / 1.5, np.float32)


def _beyond(values: Floats, low: Floats, high: Floats) -> Floats:
    outside = np.maximum(gaps.highest(values) - high, low - gaps.lowest(values))
    return np.asarray(np.maximum(outside, 0))


def _beyond_range(blocks: Floats, profiles: Records) -> Floats:
    outside = _beyond(blocks, profiles["low_level"], profiles["high_level"])
    return np.asarray(outside / profiles["spread"])
