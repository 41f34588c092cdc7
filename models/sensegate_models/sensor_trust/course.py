"""A window in its context: how the stream came to it, and how the streams around it fare.

Ramps keep their direction, a leap stands until it is undone, and weather strikes neighbours
together. These features tell the recurrent network of such things.
"""

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust import gaps
from sensegate_models.sensor_trust import windows as w
from sensegate_models.sensor_trust.comparison import (
    Columns,
    Comparison,
    Scene,
    bounded,
    leap_sharpness,
    of,
    signed,
    squash,
)
from sensegate_models.sensor_trust.memory import FADING, HISTORY_WINDOWS, Records, Rows, measures_of

_SHARP = 3.0  # times the steps beside it, for a leap to be remembered
_LEAP_FADING = 0.93  # an old leap gives way to ever smaller ones


def report(scene: Scene, rows: Rows, compared: Comparison, logits: Floats) -> Floats:
    """What each stream tells others of itself: its logit, its stray and its change of habit."""
    profiles = scene.streams["profile"][rows]
    change = (scene.levels - scene.habits)[rows]
    told: Columns = [
        np.clip(logits, -8, 8) / 4 + 1,
        signed(compared.measures[:, w.STRAY] / _scale(profiles, compared)),
        signed(4 * change / profiles["spread"]),
    ]
    return np.column_stack(told)


def advance(scene: Scene, past: Records, rows: Rows, compared: Comparison, told: Floats) -> Floats:
    """Add this window to the course of the streams in `rows`, and give their context features."""
    streams = scene.streams[rows]
    profiles, course, measures = streams["profile"], streams["course"], compared.measures
    scale, side = _scale(profiles, compared), np.sign(measures[:, [w.STRAY]])
    own, before = told[rows], course["recent"].copy()
    course["recent"] = own[:, 1:, None] - (own[:, 1:, None] - gaps.or_else(before)) * FADING
    around = of(told, profiles["neighbours"]).swapaxes(1, 2)
    # Weather comes in gusts. A fault's noise is the same hour after hour.
    roughness = _roughness(profiles, measures)
    rougher, course["roughness"] = roughness - course["roughness"], roughness
    yesterday = measures_of(past[rows, (scene.window - w.DAY_WINDOWS) % HISTORY_WINDOWS])
    sizes = [
        *np.abs(measures[:, [w.STRAY, w.OVER_SITE, w.LEAP, w.SPIKE]]).T,
        10 * measures[:, w.WIDE_BEND],
        profiles["spread"],
        scale,
    ]
    columns: Columns = [
        own[:, 0],
        own[:, 1:] * side,
        before.reshape(len(rows), -1) * side,
        np.abs(before[:, :, 0]),
        compared.error != compared.error,
        rougher,
        np.log(np.minimum(np.abs(rougher), 1) + 0.03) + 1,
        signed(yesterday[:, w.STRAY] * side[:, 0] / scale),
        roughness - _roughness(profiles, yesterday),
        # Where the unit is known, so is what would be much.
        squash(gaps.ratio(np.column_stack(sizes), streams["tolerance"][:, None])),
        streams["tolerance"] > 0,
        np.column_stack(gaps.quantiles(around[:, 0], 0, 0.5, 1)),
        np.column_stack(gaps.quantiles(np.abs(around[:, 1]), 0.5, 1)),
        np.column_stack(gaps.quantiles(around[:, 1] * side, 0, 1)),
        np.column_stack(gaps.quantiles(around[:, 2] * side, 0, 0.5, 1)),
        of(told, streams["sibling"])[:, 0],
        *_follow_leaps(course, profiles, compared, scale),
        *_follow_strays(course, profiles, compared, scale),
        *_echoes(
            course,
            profiles,
            measures,
            scene.summary.blocks[rows],
            past["blocks"][rows],
            scene.window,
        ),
    ]
    scene.streams["course"][rows] = course
    return np.hstack([compared.features, bounded(columns)])


def _scale(profiles: Records, compared: Comparison) -> Floats:
    return np.where(compared.error == compared.error, profiles["stray"], profiles["spread"] / 4)


def _roughness(profiles: Records, measures: Floats) -> Floats:
    sizes = measures[:, [w.STEP, w.WIDE_BEND, w.CALM]]
    return np.asarray(np.log(sizes + profiles["floor"][:, None] / 4))


def _follow_strays(
    course: Records, profiles: Records, compared: Comparison, scale: Floats
) -> Columns:
    """The shape of the stray: a slope, a step or a flutter."""
    strays, stray = compared.strays, compared.measures[:, w.STRAY]
    side, earlier = np.sign(stray), gaps.mean(course["late"])
    early, late = (gaps.or_else(gaps.mean(strays[:, part]), stray) for part in np.s_[:2, -2:])
    joined = np.hstack([course["late"], strays])
    swings = (joined[:, 2:] - joined[:, :-2]) * side[:, None]
    sway = np.where(compared.error == compared.error, profiles["sway"], scale / 2)
    course["late"] = gaps.or_else(strays[:, -2:], late[:, None])
    return [
        *(signed(part * side / scale) for part in (early, late, earlier, late - early)),
        *(signed(part / sway) for part in gaps.quantiles(swings, 0, 0.5, 1)),
        squash(np.abs(early - earlier) / sway),
        squash(4 * gaps.mean(np.abs(np.diff(strays, 2))) / sway),
        squash(np.abs(stray) / (gaps.mean(np.abs(strays - stray[:, None])) + scale / 4)),
    ]


def _follow_leaps(
    course: Records, profiles: Records, compared: Comparison, scale: Floats
) -> Columns:
    """Keep each stream's last sudden change of level, to know the leap that undoes it."""
    measures, earlier = compared.measures, gaps.or_else(gaps.mean(course["late"]))
    leap, held = measures[:, w.LEAP], gaps.or_else(course["leap"])
    age = gaps.or_else(course["leap_age"], HISTORY_WINDOWS) + 1
    size, side = np.abs(leap), np.sign(leap)
    fresh = (leap_sharpness(profiles, measures) > _SHARP) & (
        size > np.fmax(np.abs(held) * _LEAP_FADING**age, profiles["high"][:, w.JUMP]) / 2
    )
    late = gaps.or_else(gaps.mean(compared.strays[:, -2:]), measures[:, w.STRAY])
    columns: Columns = [
        fresh,
        fresh * side * np.sign(held),
        fresh * np.log(np.minimum(np.abs(leap + held) / (size + profiles["floor"]), 2) + 0.05),
        *(fresh * np.clip(gaps.ratio(part * side, size), -2, 2) for part in (earlier, late)),
        fresh * signed(earlier * side / scale),
    ]
    held = course["leap"] = np.where(fresh, leap, held)
    age = course["leap_age"] = np.where(fresh, 0, age)
    origin = course["leapt_from"] = np.where(fresh, earlier, course["leapt_from"])
    size, side = np.abs(held), np.sign(held)
    return [
        *columns,
        squash(np.minimum(age, HISTORY_WINDOWS)) / 2,
        squash(size / (profiles["high"][:, w.JUMP] + profiles["floor"])),
        squash(size / scale),
        *(np.clip(gaps.ratio(part * side, size), -2, 2) for part in (origin, late)),
        signed(late * side / scale),
    ]


def _echoes(
    course: Records, profiles: Records, measures: Floats, blocks: Floats, past: Floats, window: int
) -> Columns:
    """How closely the window matches one of the last week's. True readings never repeat."""
    differences = np.abs(past - blocks[:, None])
    shared = gaps.total((differences == differences).astype(np.float32))
    enough = shared >= np.maximum(shared.max(axis=1, keepdims=True) - 2, 3)
    distances = np.where(
        enough, gaps.total(np.fmax(differences, 0)) / np.maximum(shared, 1), np.inf
    )
    lag = (window - distances.argmin(axis=1)) % HISTORY_WINDOWS
    same, course["echo_lag"] = lag == course["echo_lag"], lag
    least = profiles["floor"] / 4
    best, _, third = np.sort(distances, axis=1)[:, :3].T + least
    best = np.where(third < np.inf, best, np.nan)
    return [
        np.log(best / third),
        np.log(best / (measures[:, w.WOBBLE] + least)) / 2,
        np.log(best / (measures[:, w.RANGE] + least)) / 2,
        np.log(best / least) / 2,
        same,
        lag % w.DAY_WINDOWS == 0,
    ]
