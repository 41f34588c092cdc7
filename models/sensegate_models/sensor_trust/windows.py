"""What is measured in one window of each stream, whatever its period and its gaps.

A window is a row of slots. Each holds one reading, or NaN.
"""

from typing import NamedTuple

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust import gaps

SLOT_SECONDS = 30
WINDOW_SLOTS = 240
WINDOW_SECONDS = SLOT_SECONDS * WINDOW_SLOTS
DAY_WINDOWS = 86400 // WINDOW_SECONDS
BLOCKS = 8  # streams are compared with each other by their means over quarters of an hour

# The measures. A bend is the change from one step to the next, so a steady climb has none.
STEP, BEND, WIDE_BEND, JUMP, SPIKE, RANGE = range(6)
STRIDE, WOBBLE = 6, 7  # bends over four readings, and over blocks
CALM, BUSY = 8, 9  # the mean step in the calmest half hour, and in the busiest
SIZES = slice(0, 10)  # those are in the stream's own unit
FLAT_RUN, COUNT, FINEST_STEP, MOMENTUM, FALLS, LONGEST_GAP = range(10, 16)
# The leap is the step that stands out most from the steps beside it.
LEAP, LEAP_GAP, BESIDE_LEAP, WITH_LEAP, LEAP_SLOT = range(16, 21)
# These need other streams.
LIKE_NEIGHBOURS, LIKE_SIBLING, UNREST, SIBLING_UNREST, SIBLING_LEAP = range(21, 26)
OVER_SITE, ROUGHER_THAN_SITE = 26, 27  # against the median of its quantity
STRAY = 28  # its mean distance from the closest prediction
MEASURES = 29

# What a window hands to the next: its last two readings, how often the last repeated, and its age.
BEFORE_LAST, LAST, REPEATS, AGE = range(4)
TAIL = 4
_DENSE = 6  # readings, from which a window is measured without the step into it
_BESIDE = np.array([-4, -3, -2, -1, 1, 2, 3, 4])


class Summary(NamedTuple):
    measures: Floats
    blocks: Floats
    steps: Floats  # in the slot of the reading that each leads to
    tail: Floats

    def of(self, rows: np.ndarray) -> "Summary":
        return Summary(*(part[rows] for part in self))


def summarise(slots: Floats, tail: Floats) -> Summary:
    known = slots == slots
    counts = known.sum(axis=1)
    used = np.arange(max(counts.max(), 1)) < counts[:, None]
    readings = np.full((len(slots), used.shape[1] + 2), np.nan, np.float32)
    readings[:, :2], readings[:, 2:][used] = tail[:, :2], slots[known]
    times = np.zeros((len(slots), used.shape[1] + 1), np.float32)
    times[:, 0], times[:, 1:][used] = -gaps.or_else(tail[:, AGE]), np.nonzero(known)[1]
    rows, waits, moves = np.arange(len(slots)), np.diff(times), np.diff(readings)
    periods = gaps.or_else(gaps.ratio(times[rows, counts] - times[:, 1], counts - 1), WINDOW_SLOTS)
    # A step across a gap may be larger, as a random walk's would be.
    steps = moves.copy()
    steps[:, 1:] /= np.sqrt(np.maximum(waits / (2 * periods[:, None]), 1))

    measures = np.full((len(slots), MEASURES), np.nan, np.float32)
    at, measures[:, BESIDE_LEAP], measures[:, WITH_LEAP] = _find_leap(steps[:, 1:])
    measures[:, LEAP], measures[:, LEAP_GAP] = moves[rows, at + 1], waits[rows, at]
    measures[:, LEAP_SLOT], measures[:, LONGEST_GAP] = times[rows, at + 1], waits.max(axis=1)
    placed = np.full_like(slots, np.nan)
    placed[known] = steps[:, 1:][used]

    # The step back from a fault is no roughness of the window after it.
    steps[counts >= _DENSE, :2] = np.nan
    _measure_roughness(measures, steps, readings[:, 2:])
    halves = gaps.mean(np.abs(placed).reshape(len(slots), 4, -1))
    measures[:, CALM], measures[:, BUSY] = gaps.lowest(halves), gaps.highest(halves)
    blocks = _blocks(slots, counts < BLOCKS)
    measures[:, WOBBLE] = gaps.mean(np.abs(np.diff(blocks, 2)))
    runs = _flat_runs(moves[:, 1:] == 0, gaps.or_else(tail[:, REPEATS]))
    measures[:, FLAT_RUN], measures[:, COUNT] = runs.max(axis=1), counts
    measures[:, FINEST_STEP] = gaps.lowest(np.where(moves != 0, np.abs(moves), np.nan))
    measures[:, FALLS] = (moves[:, 1:] < 0).sum(axis=1)
    measures[counts == 0] = np.nan

    ends = readings[rows, counts], readings[rows, counts + 1]
    repeats = np.where(counts > 0, runs[rows, counts - 1], tail[:, REPEATS])
    next_tail = np.stack([*ends, repeats, WINDOW_SLOTS - times[rows, counts]], axis=1)
    return Summary(measures, blocks, placed, next_tail)


def _measure_roughness(measures: Floats, steps: Floats, readings: Floats) -> None:
    before, after = steps[:, :-1], steps[:, 1:]
    sizes = np.abs(after)
    measures[:, STEP] = gaps.mean(sizes)
    measures[:, BEND], measures[:, WIDE_BEND] = gaps.quantiles(np.abs(after - before), 0.5, 0.87)
    measures[:, JUMP] = gaps.highest(sizes)
    measures[:, SPIKE] = gaps.highest(np.minimum(np.abs(before), sizes) * (before * after < 0))
    measures[:, RANGE] = gaps.highest(readings) - gaps.lowest(readings)
    measures[:, MOMENTUM] = gaps.cosine(before, after)
    if readings.shape[1] > 8:
        strides = readings[:, 4:] - readings[:, :-4]
        measures[:, STRIDE] = gaps.mean(np.abs(strides[:, 4:] - strides[:, :-4]))


def _find_leap(steps: Floats) -> tuple[np.ndarray, Floats, Floats]:
    """Its place, and the mean size and the sum of the steps beside it."""
    edge = _BESIDE.max()
    padded = np.full((len(steps), steps.shape[1] + 2 * edge), np.nan, np.float32)
    padded[:, edge:-edge] = steps
    sizes = np.fmax(np.abs(padded[:, edge - 1 : 1 - edge]), 0)
    at = np.fmax(np.abs(steps) - sizes[:, :-2] - sizes[:, 2:], -np.inf).argmax(axis=1)
    beside = np.take_along_axis(padded, at[:, None] + edge + _BESIDE, axis=1)
    return at, gaps.mean(np.abs(beside)), gaps.total(gaps.or_else(beside))


def _flat_runs(repeated: np.ndarray, earlier: Floats) -> Floats:
    """How many times in a row each reading has been repeated."""
    places = np.arange(1, repeated.shape[1] + 1, dtype=np.float32)
    last_change = np.maximum.accumulate(np.where(repeated, -earlier[:, None], places), axis=1)
    return np.asarray(places - last_change, np.float32)


def _blocks(slots: Floats, sparse: np.ndarray) -> Floats:
    """A slow sensor's readings also stand for the blocks beside them, so that any two overlap."""
    blocks = gaps.mean(slots.reshape(len(slots), BLOCKS, -1))
    for _ in range(2 if sparse.any() else 0):
        beside = np.full((int(sparse.sum()), BLOCKS, 2), np.nan, np.float32)
        beside[:, 1:, 0], beside[:, :-1, 1] = blocks[sparse, :-1], blocks[sparse, 1:]
        blocks[sparse] = gaps.or_else(blocks[sparse], gaps.mean(beside))
    return blocks
