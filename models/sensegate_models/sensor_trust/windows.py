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
SIZES = slice(0, 6)  # those are in the stream's own unit
FLAT_RUN, COUNT, FINEST_STEP, MOMENTUM, FALLS, LIKE_NEIGHBOURS, LIKE_SIBLING = range(6, 13)
STRAY = 13  # its mean distance from the closest prediction
MEASURES = 14
TAIL = 3  # what a window hands to the next: its last two readings, and how often the last repeated


class Summary(NamedTuple):
    measures: Floats
    blocks: Floats
    steps: Floats  # in the slot of the reading that each leads to
    tail: Floats
    first: Floats  # reading

    def of(self, rows: np.ndarray) -> "Summary":
        return Summary(*(part[rows] for part in self))


def summarise(slots: Floats, tail: Floats) -> Summary:
    known = slots == slots
    counts = known.sum(axis=1)
    used = np.arange(max(counts.max(), 1)) < counts[:, None]
    readings = np.full((len(slots), used.shape[1] + 2), np.nan, np.float32)
    readings[:, :2] = tail[:, :2]
    readings[:, 2:][used] = slots[known]
    steps = np.diff(readings)
    steps[:, 2:] /= _allowance(np.flatnonzero(known), used, counts.astype(np.float32))
    before, after = steps[:, :-1], steps[:, 1:]
    sizes = np.abs(after)
    runs = _flat_runs(after == 0, gaps.or_else(tail[:, 2]))

    measures = np.full((len(slots), MEASURES), np.nan, np.float32)
    measures[:, STEP] = gaps.mean(sizes)
    measures[:, BEND], measures[:, WIDE_BEND] = gaps.quantiles(np.abs(after - before), 0.5, 0.87)
    measures[:, JUMP] = gaps.highest(sizes)
    measures[:, SPIKE] = gaps.highest(np.minimum(np.abs(before), sizes) * (before * after < 0))
    measures[:, RANGE] = gaps.highest(readings[:, 2:]) - gaps.lowest(readings[:, 2:])
    measures[:, FLAT_RUN] = runs.max(axis=1)
    measures[:, COUNT] = counts
    moves = np.abs(np.diff(readings))
    measures[:, FINEST_STEP] = gaps.lowest(np.where(moves > 0, moves, np.nan))
    measures[:, MOMENTUM] = gaps.cosine(before, after)
    measures[:, FALLS] = (after < 0).sum(axis=1)
    measures[counts == 0] = np.nan

    placed = np.full_like(slots, np.nan)
    placed[known] = after[used]
    rows = np.arange(len(slots))
    ends = readings[rows, counts], readings[rows, counts + 1], runs[rows, counts - 1]
    next_tail = np.where(counts[:, None] > 0, np.stack(ends, axis=1), np.nan)
    blocks = _blocks(slots, counts < BLOCKS)
    return Summary(measures, blocks, placed, next_tail.astype(np.float32), readings[:, 2].copy())


def _allowance(positions: np.ndarray, used: np.ndarray, counts: Floats) -> Floats:
    """A step across a gap may be larger, as a random walk's would be."""
    times = np.zeros(used.shape, np.float32)
    times[used] = positions % WINDOW_SLOTS
    return np.asarray(np.sqrt(np.maximum(np.diff(times) * counts[:, None] / WINDOW_SLOTS / 2, 1)))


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
