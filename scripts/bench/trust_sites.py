"""Made-up sites for training and development: real readings, with faults that come and go.

A site is an array of sensors x channels x slots.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sensegate_models.network import Floats
from sensegate_models.sensor_trust.memory import Flags
from sensegate_models.sensor_trust.synthesis import drift, random_walk_infill
from sensegate_models.sensor_trust.windows import DAY_WINDOWS, SLOT_SECONDS, WINDOW_SLOTS

HOUR = 3600 // SLOT_SECONDS
DAY = DAY_WINDOWS * WINDOW_SLOTS
SHARES = {
    "walk": 0.16,
    "drift": 0.06,
    "stuck": 0.06,
    "spikes": 0.09,
    "noise": 0.14,
    "offset": 0.1,
    "noisy offset": 0.06,
    "gain": 0.07,
    "ramp": 0.18,
    "replay": 0.08,
}


class Spoiled(NamedTuple):
    readings: Floats
    labels: Floats  # for each window: 1 is faulty, 0 is sound, and NaN is hardly either


def grid(table: pd.DataFrame, channels: list[str]) -> Floats:
    sensors = pd.factorize(table["sensor"])[0]
    slots = ((table["time"] - table["time"].min()) // SLOT_SECONDS).to_numpy(int)
    values = np.full((sensors.max() + 1, len(channels), slots.max() + 1), np.nan, np.float32)
    values[sensors, :, slots] = table[channels]
    return values


def vary(values: Floats, count: int, windows: int, rng: np.random.Generator) -> Floats:
    """Some days of some sensors, as another make of sensor with another period would see them."""
    sensors = rng.permutation(len(values))[:count]
    first = rng.integers(values.shape[2] - windows * WINDOW_SLOTS)
    site = values[sensors, : rng.choice([1, 1, 2]), first : first + windows * WINDOW_SLOTS]
    site = site[..., :: rng.choice([1, 1, -1])].copy()  # backwards, it is other weather
    site *= rng.choice([1, 1, 1, 1.5, 0.5, 0.25])  # and a calmer or a wilder climate
    period = rng.choice([1, 1, 1, 1, 1, 4, 10, 10, 10, 20, 30, 60, 120])
    periods = site.reshape(*site.shape[:2], -1, period)
    periods[(periods == periods).cumsum(axis=-1) > 1] = np.nan
    site += rng.choice([0, 0, 0, 0, 0.02, 0.1]) * rng.standard_normal(site.shape, np.float32)
    resolution = rng.choice([0, 0, 0, 0, 0, 0.06, 0.1, 0.5])
    return np.round(site / resolution) * resolution if resolution else site


def spoil(sound: Floats, first: int, unit: float, rng: np.random.Generator) -> Spoiled:
    """One stream with faults after slot `first`. `unit` is what a degree is to temperature."""
    readings, labels = sound.copy(), np.zeros(len(sound) // WINDOW_SLOTS, np.float32)
    end = first
    while (start := end + int(_between(2, 48, rng) * HOUR)) < len(sound):
        kind = rng.choice(list(SHARES), p=list(SHARES.values()))
        hours = _between(4, 72, rng) if kind == "ramp" else _between(1.5, 48, rng)
        end = start + int(hours * HOUR)
        if rng.random() < 0.3:  # so that a leap between two windows is seen too
            start, end = (-(-slot // WINDOW_SLOTS) * WINDOW_SLOTS for slot in (start, end))
        span = start + np.flatnonzero(sound[start:end] == sound[start:end])
        if len(span) < 2:
            continue
        readings[span] = _fault(kind, sound, span, unit, rng)
        windows = slice(start // WINDOW_SLOTS, end // WINDOW_SLOTS + 1)
        changes = (readings - sound).reshape(-1, WINDOW_SLOTS)[windows]
        counts = (changes == changes).sum(axis=1)
        touched = np.bincount(span // WINDOW_SLOTS - windows.start, minlength=len(counts))
        largest = np.nan_to_num(np.abs(changes)).max(axis=1)
        plain: Flags = largest > 0 if kind == "spikes" else touched >= counts / 4
        if kind in ("ramp", "drift"):
            plain &= largest > 0.3 * unit
        labels[windows] = np.where(plain, 1, np.where(largest > 0, np.nan, 0))
    return Spoiled(readings, labels)


def _fault(
    kind: str, sound: Floats, span: np.ndarray, unit: float, rng: np.random.Generator
) -> Floats:
    values, count, sign = sound[span], len(span), rng.choice([-1, 1])
    size = unit * (_between(1, 6, rng) if rng.random() < 0.7 else _between(4, 40, rng))
    noise, progress = rng.standard_normal(count), (span - span[0]) / (span[-1] - span[0])
    step = float(np.diff(values).std())
    match kind:
        case "walk":
            sigma = step * _between(1, 2 if rng.random() < 0.5 else 10, rng)
            midpoints = int((span[-1] - span[0]) // (_between(2, 6, rng) * HOUR))
            changed = random_walk_infill(values[None], sigma, midpoints, rng)[0]
        case "drift":
            rate = sign * size / count * _between(1, 6, rng)
            changed = drift(values[None], rate, step * _between(0.05, 1, rng), size, rng)[0]
        case "stuck":
            changed = np.full(count, values[0] + sign * size * rng.integers(2))
        case "spikes":
            signs = rng.choice([-1, 1], count) if rng.random() < 0.5 else sign
            heights = signs * size * rng.uniform(0.5, 1.5, count)
            changed = values + heights * (rng.random(count) < _between(0.003, 0.15, rng))
        case "noise":
            changed = values + noise * max(step, 0.02 * unit) * _between(0.6, 12, rng)
        case "offset":
            changed = values + sign * size
        case "noisy offset":
            changed = values + sign * size + noise * size * _between(0.02, 0.3, rng)
        case "gain":
            changed = values + sign * size * (1 + (values - values.mean()) / (20 * unit))
        case "ramp":
            changed = values + sign * 1.5 * size * progress ** _between(1, 3, rng)
            changed += noise * step * rng.choice([0, 0, 0.5, 1])
        case _:
            known = np.flatnonzero(sound == sound)
            earlier = np.searchsorted(known, span - DAY * rng.integers(1, 3))
            changed = sound[known[earlier]]
    return np.asarray(changed, np.float32)


def _between(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
