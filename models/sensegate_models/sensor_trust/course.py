"""A window in its context: how the stream came to it, and how the streams around it fare.

Faults last, ramps keep their direction, a leap stands until it is undone, and weather strikes
neighbours together. A second network weighs these, and corrects the first one's logit.
"""

from typing import Any

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust import gaps
from sensegate_models.sensor_trust import windows as w
from sensegate_models.sensor_trust.comparison import Comparison, Scene, of, squash
from sensegate_models.sensor_trust.memory import FADING, TRENDS, Records, Rows

_LONGEST_LEAP = 2 * w.DAY_WINDOWS  # after this, a leap that raised no suspicion is forgotten


def advance(scene: Scene, rows: Rows, compared: Comparison, logits: Floats) -> Floats:
    """Add this window to the course of the streams in `rows`, and give their context features."""
    streams = scene.streams
    profiles, course = streams["profile"][rows], streams["course"][rows]
    # With no neighbours, a stream can only stray from its own habits.
    habit = gaps.mean(profiles["level_by_hour"][:, scene.hour])
    alone = compared.error != compared.error
    strays = np.where(alone[:, None], scene.summary.blocks[rows] - habit[:, None], compared.strays)
    scale: Floats = np.where(alone, profiles["spread"] / 4, profiles["stray"])
    stray = gaps.mean(strays)
    side = np.sign(stray)
    early, late = (gaps.or_else(gaps.mean(strays[:, part]), stray) for part in np.s_[:2, -2:])

    own, before, measures = scene.summary.of(rows), course["recent"], compared.measures
    liveliness = np.log(gaps.or_else(measures[:, w.STEP]) + profiles["floor"] / 4)
    now = np.full((len(streams), TRENDS), np.nan, np.float32)
    trends: list[Any] = [
        np.clip(logits, -8, 8) / 4 + 1,
        _signed(stray / scale),
        np.clip(compared.roughness, -2, 2),
        # Weather comes in gusts. A fault's noise is the same hour after hour.
        np.log(np.minimum(np.abs(liveliness - course["liveliness"]), 1) + 0.03) + 1,
        3 * (measures - profiles["usual"])[:, w.MOMENTUM],
        3 * np.abs(measures[:, w.MOMENTUM]),
        2 * (measures - profiles["usual"])[:, w.LIKE_NEIGHBOURS],
        4
        * (measures - profiles["usual"])[:, w.LIKE_SIBLING]
        * np.sign(profiles["usual"][:, w.LIKE_SIBLING]),
    ]
    now[rows], course["liveliness"] = gaps.or_else(np.column_stack(trends)), liveliness
    around = of(now[:, :3], profiles["neighbours"]).swapaxes(1, 2)
    tolerance = streams["tolerance"][rows]
    columns = [
        before[:, 0],
        before[:, 1] * side[:, None],
        before[:, 2],
        before[:, 3:, 1:].reshape(len(rows), -1),
        np.abs(before[:, 1, 0]),
        before[:, 0, 0] == before[:, 0, 0],
        alone,
        np.abs(now[rows, 1]),
        now[rows, 2:],
        *_texture(own, profiles),
        *(_signed(part / scale) * side for part in (early, late, course["late"])),
        _signed((late - early) / scale) * side,
        squash(np.abs(early - course["late"]) / scale),
        squash(gaps.mean(np.abs(np.diff(strays))) / scale),
        squash(np.abs(stray) / (gaps.mean(np.abs(strays - stray[:, None])) + scale / 4)),
        squash(gaps.ratio(np.abs(stray), tolerance)),
        (tolerance > 0) & ~alone,
        np.column_stack(gaps.quantiles(around[:, 0], 0, 0.5, 1)),
        np.column_stack(gaps.quantiles(np.abs(around[:, 1]), 0.5, 1)),
        gaps.highest(around[:, 1] * side[:, None]),
        of(now, streams["sibling"][rows])[:, 0],
        *_follow_leaps(course, own, profiles, late, scale, streams["suspect_run"][rows]),
    ]
    change = now[rows, :, None] - gaps.or_else(before)
    course["recent"], course["late"] = now[rows, :, None] - change * FADING, late
    streams["course"][rows] = course
    context = np.clip(gaps.or_else(np.column_stack(columns)), -5, 5)
    return np.hstack([compared.features, context])


def _texture(own: w.Summary, profiles: Records) -> list[Floats]:
    """How evenly the roughness is spread over the window, and over time scales."""
    least = profiles["floor"] / 4
    step, usual = (part[:, w.STEP] + least for part in (own.measures, profiles["usual"]))
    quarters = gaps.mean(np.abs(own.steps).reshape(len(step), 4, -1)) + least[:, None]
    slow = gaps.mean(np.abs(np.diff(own.blocks, 2))) + least
    return [
        3 * np.log(gaps.lowest(quarters) / step) + 1,
        3 * np.log(gaps.highest(quarters) / step) - 1,
        np.log(gaps.highest(quarters) / usual),
        3 * np.log((own.measures[:, w.BEND] + least) / step),
        3 * np.log((own.measures[:, w.WIDE_BEND] + least) / step) - 3,
        2 * np.log((own.measures[:, w.JUMP] + least) / step) - 3,
        np.log(slow / step),
    ]


def _follow_leaps(
    course: Records, own: w.Summary, profiles: Records, late: Floats, scale: Floats, run: Rows
) -> list[Floats]:
    """Keep each stream's last sudden change of level, until it leaps back."""
    usual_jump = profiles["high"][:, w.JUMP] + profiles["floor"]
    least = np.fmax(3 * own.measures[:, w.WIDE_BEND], usual_jump)
    # The summary has no first step after a suspect window, and that may be the leap back.
    steps = np.column_stack([own.steps, own.first - course["last"]])
    leap = gaps.total(np.where(np.abs(steps) > least[:, None], steps, 0))
    leap *= np.abs(leap) > least
    age = gaps.or_else(course["leap_age"]) + 1
    held = gaps.or_else(course["leap"]) * ((age <= _LONGEST_LEAP) | (run > 0))
    undone = (leap * held < 0) & (np.abs(leap + held) < 0.6 * np.fmax(np.abs(leap), np.abs(held)))
    # A fault may have come in unseen. A leap to where the stream belongs is its end, as is
    # any large leap by a stream that was already suspect.
    home = (leap * course["late"] < 0) & (np.abs(late) < np.abs(course["late"]) / 2)
    undone |= (
        home & (np.abs(leap) > np.abs(course["late"]) / 2) & (np.abs(course["late"]) > 2 * scale)
    )
    large = np.abs(leap) > np.abs(held) / 2
    undone |= large & (run > 0)
    fresh = large & ~undone
    held = course["leap"] = np.select([undone, fresh], [0 * held, leap], held)
    age = course["leap_age"] = np.where(fresh, 0, age)
    course["leapt_from"] = np.where(fresh, gaps.or_else(course["late"]), course["leapt_from"])
    course["leap_size"] = np.where(fresh, np.abs(leap) / least, course["leap_size"]) * (held != 0)
    size, side = np.abs(held), np.sign(held)
    return [
        undone,
        fresh,
        squash(np.abs(leap) / least),
        squash(course["leap_size"]),
        squash(size / usual_jump),
        squash(size / scale),
        squash(np.minimum(age, _LONGEST_LEAP)) * (held != 0) / 2,
        np.clip(gaps.ratio(late * side, size), -1, 2),
        np.clip(gaps.ratio(course["leapt_from"] * side, size), -2, 1),
        _signed(late * side / scale),
    ]


def _signed(ratios: Floats) -> Floats:
    return np.asarray(np.sign(ratios) * squash(np.abs(ratios)))
