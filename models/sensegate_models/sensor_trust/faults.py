"""Makes sound windows faulty, in sizes that follow from what is usual for each stream."""

import numpy as np

from sensegate_models.network import Floats
from sensegate_models.sensor_trust import gaps
from sensegate_models.sensor_trust import windows as w
from sensegate_models.sensor_trust.memory import Flags, Records
from sensegate_models.sensor_trust.synthesis import drift, random_walk_infill

_SHARES = {
    "walk": 0.17,
    "drift": 0.05,
    "stuck": 0.12,
    "spike": 0.13,
    "noise": 0.13,
    "offset": 0.2,
    "noisy offset": 0.04,
    "ramp": 0.08,
    "replay": 0.08,
}


def with_faults(
    slots: Floats, streams: Records, alone: Flags, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Each window with one fault, and the tail that the window before would have left."""
    count, profiles = len(slots), streams["profile"]
    usual, high = profiles["usual"].T[..., None], profiles["high"].T[..., None]
    floor, spread = profiles["floor"][:, None], profiles["spread"][:, None]
    known = slots == slots
    readings = known.sum(axis=1, keepdims=True)
    progress = (known.cumsum(axis=1) - 0.5) / readings

    def between(low: float, top: float) -> Floats:
        return np.asarray(np.exp(rng.uniform(np.log(low), np.log(top), (count, 1))), np.float32)

    def chance(share: float) -> Flags:
        return rng.random((count, 1)) < share

    # Faults begin and end when they like. They cover at least a quarter of the readings.
    whole = chance(0.65) | (readings < 3)
    length = np.where(whole, 1, np.maximum(between(0.25, 0.9), 1 / readings))
    start = (1 - length) * np.clip(rng.uniform(-1, 2, (count, 1)), 0, 1)
    inside = known & (progress >= start) & (progress <= start + length)
    first = slots[np.arange(count), inside.argmax(axis=1)][:, None]

    sign = np.where(chance(0.5), 1, -1)
    least = np.fmax(2 * profiles["stray"][:, None], spread / 12)
    size = np.where(chance(0.75), between(1, 4), between(4, 40))
    offset = sign * size * np.where(alone[:, None], spread, least)
    roughness = np.fmax(usual[w.WIDE_BEND], 2 * floor)
    noise = rng.standard_normal(slots.shape) * roughness
    noise *= np.where(chance(0.6), between(0.4, 4), between(4, 100))
    spikes = rng.random(slots.shape) < between(0.002, 0.2)
    spikes[np.arange(count), (rng.random(slots.shape) * known).argmax(axis=1)] = True
    height = np.fmax(2.5 * high[w.JUMP], spread / 12) * between(1, 30)
    step = (
        np.fmax(usual[w.STEP], floor)
        * np.sqrt(readings / w.WINDOW_SLOTS)
        * np.where(chance(0.6), between(1, 3), between(3, 15))
    )
    held = np.take_along_axis(slots, _last_known(known), axis=1)
    astray = np.where(chance(0.5), offset * between(0.1, 1), 0)
    versions = {
        "walk": random_walk_infill(held, step, 0, rng) + np.where(whole, astray / 4, 0),
        "drift": drift(held, offset / w.WINDOW_SLOTS, step, np.inf, rng) + astray,
        "stuck": first + astray,
        "spike": slots + spikes * sign * height * rng.uniform(0.7, 1.3, slots.shape),
        "noise": slots + noise,
        "offset": slots + offset,
        "noisy offset": slots + offset + noise,
        "ramp": slots + offset * (0.5 + np.abs(progress - start) ** between(1, 3)),
        "replay": held[:, ::-1] + offset / size * between(0.5, 3),
    }
    kinds = rng.choice(list(_SHARES), (count, 1), p=list(_SHARES.values()))
    faulty = np.select([kinds == kind for kind in versions], list(versions.values()))
    # Values off the sensor's own grid would give the fault away.
    faulty = first + np.round((faulty - first) / (2 * floor)) * 2 * floor
    faulty = np.where(inside | (known & (kinds == "spike")), faulty, slots).astype(np.float32)

    # A fault that was there already shows no jump at its start.
    tail = streams["tail"].copy()
    ongoing = (start == 0) & chance(0.75)
    tail[ongoing[:, 0]] = np.nan
    frozen = (ongoing & (kinds == "stuck"))[:, 0]
    tail[frozen, w.AGE] = 1
    tail[frozen, :2] = gaps.highest(np.where(inside, faulty, np.nan))[frozen, None]
    tail[frozen, w.REPEATS] = np.round(readings * between(0.1, 6))[frozen, 0]
    return faulty, tail


def _last_known(known: Flags) -> np.ndarray:
    places = np.where(known, np.arange(known.shape[1]), known.argmax(axis=1)[:, None])
    return np.asarray(np.maximum.accumulate(places, axis=1))
