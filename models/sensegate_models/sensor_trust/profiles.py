"""Learns what is usual for each stream, and how its neighbours predict it."""

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust import gaps, texture
from sensegate_models.sensor_trust.memory import (
    CLUES,
    NEIGHBOURS,
    NOBODY,
    PROFILE,
    Flags,
    Records,
    Rows,
    blank,
    measures_of,
)
from sensegate_models.sensor_trust.windows import (
    BLOCKS,
    COUNT,
    DAY_WINDOWS,
    FINEST_STEP,
    FLAT_RUN,
    RANGE,
    STEP,
    STRAY,
)

FEWEST_WINDOWS = 4
# The newest windows wait before they count as usual, or a fault could creep in step by step.
WAITING_WINDOWS = 18
_RIDGE = 0.05
_LEAST_CORRELATION = 0.4


def fit_profiles(streams: Records, history: Records, rows: Rows, newest: int) -> Records:
    """Profiles for a group of streams. `newest` is the latest window's place in the ring."""
    sound = history["sound"][rows]
    last_day = (newest - np.arange(DAY_WINDOWS)) % sound.shape[1]
    alive = gaps.highest(measures_of(history[np.ix_(rows, last_day)])[..., COUNT]) > 0
    waiting = (newest - np.arange(WAITING_WINDOWS)) % sound.shape[1]
    spare = (sound.sum(axis=1, keepdims=True) - 2 * DAY_WINDOWS) // 2
    sound[:, waiting] &= np.arange(WAITING_WINDOWS) >= spare
    days = sound.reshape(len(rows), -1, DAY_WINDOWS).sum(axis=(0, 2)) > 0
    days[newest // DAY_WINDOWS] = True
    places = np.flatnonzero(np.repeat(days, DAY_WINDOWS))  # empty days would only cost time
    past, sound = history[np.ix_(rows, places)], sound[:, places]
    measures = np.where(sound[..., None], measures_of(past), np.nan).swapaxes(1, 2)
    blocks = np.where(sound[..., None], past["blocks"], np.nan)
    levels = blocks.reshape(len(past), -1)

    profiles = blank(PROFILE, len(past))
    profiles["windows"] = sound.sum(axis=1)
    usual, high = profiles["usual"], profiles["high"] = gaps.quantiles(measures, 0.5, 0.9)
    by_hour = gaps.or_else(
        _most_by_hour(measures[:, : FLAT_RUN + 1]), high[:, : FLAT_RUN + 1, None]
    )
    profiles["high_by_hour"] = by_hour.swapaxes(1, 2)
    low, top = profiles["low_level"], profiles["high_level"] = gaps.quantiles(levels, 0.03, 0.97)
    finest = gaps.or_else(gaps.quantiles(measures[:, FINEST_STEP], 0.25)[0])
    least = 1e-6 * np.abs(top) + 1e-12  # float32 tells nothing finer apart
    floor = profiles["floor"] = np.fmax(np.fmax(finest / 2, usual[:, STEP] / 10), least)
    spread = profiles["spread"] = np.fmax(top - low, 2 * high[:, RANGE]) + 8 * floor
    traits = texture.traits(measures, floor[:, None, None])
    profiles["traits"], profiles["whitener"] = texture.fit(traits)
    profiles["level_by_hour"] = _bounds_by_hour(blocks, low, top)
    resting = (
        (measures[:, RANGE] == 0) & (gaps.highest(blocks) <= low[:, None]) & (low >= 0)[:, None]
    )
    near_zero = np.abs(low) < 0.1 * (top - low)
    profiles["rests"] = near_zero & (resting.sum(axis=1) > 0.15 * profiles["windows"])

    quantities = streams["quantity"][rows]
    chosen = _choose_neighbours(profiles, levels, (quantities[:, None] == quantities) & alive)
    profiles["neighbours"] = np.where(chosen == NOBODY, NOBODY, rows[chosen])
    theirs = np.where(chosen[..., None] == NOBODY, np.nan, levels[chosen])
    expected, clues = expect(profiles, theirs, 0)
    errors = levels - expected
    error = profiles["error"] = gaps.quantiles(np.abs(errors), 0.85)[0] + floor + spread / 100
    profiles["error_by_hour"] = _bounds_by_hour(errors.reshape(blocks.shape), -error, error)

    profiles["clue_weights"] = _regress(errors, clues)
    strays = errors - explained(profiles, clues)
    left, swings = np.abs(strays), np.abs(strays[:, 2:] - strays[:, :-2])
    profiles["sway"] = gaps.quantiles(swings, 0.95)[0] + floor + spread / 200
    stray = profiles["stray"] = gaps.quantiles(left, 0.85)[0] + floor + spread / 100
    by_hour = _most_by_hour(gaps.mean(left.reshape(blocks.shape)))
    profiles["stray_by_hour"] = gaps.or_else(by_hour, stray[:, None]) + stray[:, None] / 3
    siblings = streams["sibling"][rows]
    beside = history[np.ix_(siblings, places)]
    usable = beside["sound"] & (siblings != NOBODY)[:, None]
    strays = measures[:, STRAY]
    sibling_strays = np.where(usable, measures_of(beside)[..., STRAY], np.nan)
    coupling = profiles["coupling"] = _regress(strays, gaps.or_else(sibling_strays)[:, None])[:, 0]
    left = np.abs(strays - coupling[:, None] * sibling_strays)
    profiles["uncoupled"] = gaps.quantiles(left, 0.8)[0] + floor + spread / 100
    return profiles


def expect(profiles: Records, theirs: Floats, first_block: int) -> tuple[Floats, Floats]:
    """The median of what the neighbours imply, and clues to how it errs."""
    each = implied(profiles, theirs)
    expected = gaps.median_of_few(each)
    angles = (first_block + np.arange(theirs.shape[2])) * (2 * np.pi / DAY_WINDOWS / BLOCKS)
    clues = np.empty((len(theirs), CLUES, len(angles)), np.float32)
    # One wild neighbour must not carry the prediction away.
    limit = 4 * profiles["error"][:, None, None]
    clues[:, :NEIGHBOURS] = np.fmin(np.fmax(gaps.or_else(each - expected[:, None]), -limit), limit)
    clues[:, NEIGHBOURS:] = [wave(turns * angles) for turns in (1, 2) for wave in (np.sin, np.cos)]
    return expected, clues


def explained(profiles: Records, clues: Floats) -> Floats:
    return np.asarray(np.einsum("sc,scb->sb", profiles["clue_weights"], clues))


def _regress(targets: Floats, clues: Floats) -> Floats:
    """Ridge regression for each stream, over the places where its target is known."""
    known = clues * (targets == targets)[:, None]
    products = (known @ known.swapaxes(1, 2)).astype(float)
    products += np.eye(clues.shape[1]) * (_RIDGE * products + 1e-30)
    weights = np.linalg.solve(products, known @ gaps.or_else(targets)[..., None])
    return np.asarray(weights[..., 0], np.float32)


def implied(profiles: Records, theirs: Floats) -> Floats:
    """What each neighbour's levels imply for the stream."""
    return np.asarray(theirs * profiles["slopes"][..., None] + profiles["intercepts"][..., None])


def _choose_neighbours(profiles: Records, levels: Floats, allowed: Flags) -> Rows:
    """Take the best correlated, and fit a line to each. All pairs are done in a few products."""
    centres = gaps.or_else(gaps.median(levels)).astype(float)
    reach = profiles["spread"][:, None] / 2
    bounded = np.clip(levels, profiles["low_level"][:, None] - reach, None)
    bounded = np.clip(bounded, None, profiles["high_level"][:, None] + reach)
    known = (levels == levels).astype(float)
    values = gaps.or_else(bounded - centres[:, None]).astype(float)
    shared = np.maximum(known @ known.T, 1)
    means = values @ known.T / shared  # of the row's stream, while the column's had readings too
    variances = np.maximum((values * values) @ known.T / shared - means**2, 1e-24)
    covariances = values @ values.T / shared - means * means.T
    correlations = covariances / np.sqrt(variances * variances.T)
    correlations[
        shared < np.maximum(FEWEST_WINDOWS * BLOCKS / 2, known.sum(axis=1)[:, None] / 4)
    ] = 0
    correlations[~allowed] = 0
    np.fill_diagonal(correlations, 0)
    # Drawn towards one. Least squares alone falls short in weather that it has not seen.
    slopes = np.sqrt(np.sqrt(variances / variances.T) * np.maximum(1 + correlations, 0) / 2)
    own, other = means + centres[:, None], means.T + centres

    best = np.argsort(-correlations, axis=1, kind="stable")[:, :NEIGHBOURS]
    pairs = np.arange(len(best))[:, None], best
    filled = slice(0, best.shape[1])
    profiles["slopes"][:, filled] = slopes[pairs]
    profiles["intercepts"][:, filled] = (own - slopes * other)[pairs]
    profiles["offsets"][:, filled] = (own - other)[pairs]
    chosen = np.full((len(best), NEIGHBOURS), NOBODY)
    chosen[:, filled] = np.where(correlations[pairs] > _LEAST_CORRELATION, best, NOBODY)
    return chosen


def _most_by_hour(values: Floats) -> Floats:
    """The most seen at about each time of day: the sun reaches a sensor at its own hours."""
    most = gaps.highest(values.reshape(*values.shape[:-1], -1, DAY_WINDOWS).swapaxes(-1, -2))
    around = np.concatenate([most[..., -1:], most, most[..., :1]], axis=-1)
    return np.asarray(np.fmax(most, np.fmax(around[..., :-2], around[..., 2:])))


def _bounds_by_hour(blocks: Floats, low: Floats, high: Floats) -> Floats:
    least = gaps.or_else(-_most_by_hour(-gaps.lowest(blocks)), low[:, None])
    most = gaps.or_else(_most_by_hour(gaps.highest(blocks)), high[:, None])
    return np.stack([least, most], axis=-1)
