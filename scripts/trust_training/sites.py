"""Made-up sites for training: sound readings, with faults that come and go.

A site is an array of sensors x channels x slots.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scripts.trust_training.climates import HOUR, between

from sensegate_models.network import Floats
from sensegate_models.sensor_trust.recurrent import DRIFTING, NOISY, REPEATING, SPIKING, STUCK
from sensegate_models.sensor_trust.synthesis import drift, random_walk_infill
from sensegate_models.sensor_trust.windows import DAY_WINDOWS, SLOT_SECONDS, WINDOW_SLOTS

DAY = DAY_WINDOWS * WINDOW_SLOTS
PERIODS = (1, 1, 1, 1, 1, 2, 2, 4, 4, 10, 10, 10, 10, 20, 30, 60, 120)  # in slots
# Each fault's share, and the reason that a verdict should give for it.
FAULTS = {
    "walk": (0.15, NOISY),
    "drift": (0.07, DRIFTING),
    "stuck": (0.07, STUCK),
    "spikes": (0.1, SPIKING),
    "noise": (0.14, NOISY),
    "offset": (0.11, DRIFTING),
    "noisy offset": (0.05, NOISY),
    "gain": (0.06, DRIFTING),
    "ramp": (0.17, DRIFTING),
    "replay": (0.08, REPEATING),
}


class Spoiled(NamedTuple):
    readings: Floats
    labels: Floats  # for each window: 1 is faulty, 0 is sound, and NaN is hardly either
    faults: np.ndarray  # for each faulty window, its fault's place in FAULTS


def grid(table: pd.DataFrame, channels: list[str]) -> Floats:
    sensors = pd.factorize(table["sensor"])[0]
    slots = ((table["time"] - table["time"].min()) // SLOT_SECONDS).to_numpy(int)
    values = np.full((sensors.max() + 1, len(channels), slots.max() + 1), np.nan, np.float32)
    values[sensors, :, slots] = table[channels]
    return values


def excerpt(values: Floats, count: int, slots: int, rng: np.random.Generator) -> Floats:
    """Some days of some sensors, perhaps in a calmer or a wilder climate."""
    sensors, first = rng.permutation(len(values))[:count], rng.integers(values.shape[2] - slots)
    site = values[sensors, :, first : first + slots]
    site = site[..., :: rng.choice([1, 1, 1, -1])]  # backwards, it is other weather
    site = site * np.float32(rng.choice([1, 1, 1, 1.5, 0.6, 0.3]))
    site += rng.choice([0, 0, 0, 0, 0.02, 0.08]) * rng.standard_normal(site.shape, np.float32)
    return site


def thin(site: Floats, rng: np.random.Generator) -> Floats:
    """The readings that arrive: at some period, with losses, outages, late starts and deaths."""
    site = site[:, : rng.choice([1, 1, 2])].astype(np.float32)
    count, slots, period = len(site), site.shape[2], rng.choice(PERIODS)
    loss, outages = rng.choice([0, 0, 0.03, 0.3]), rng.choice([0, 0, 1, 6])
    threshold = between(0.1, 0.5, rng) * (rng.random() < 0.05)
    coming_and_going = rng.choice([0, 0.1, 0.35])
    for start in rng.integers(slots, size=rng.poisson(0.7)):  # the gateway was off
        site[..., start : start + int(between(0.5, 40, rng) * HOUR)] = np.nan
    for sensor in site:
        phase = rng.integers(period)
        periods = np.roll(sensor[0] == sensor[0], -phase).reshape(-1, period)
        kept = np.roll(periods & (periods.cumsum(axis=1) == 1), phase).ravel()
        if threshold:  # it reports when the value has changed, or after an hour
            changes = np.diff(np.round(np.nan_to_num(sensor[0]) / threshold), prepend=0) != 0
            kept = (changes | (np.arange(slots) % HOUR == phase)) & (sensor[0] == sensor[0])
        kept &= rng.random(slots, np.float32) >= loss * rng.uniform(0, 2)
        for start in rng.integers(slots, size=rng.poisson(outages)):
            kept[start : start + int(between(0.2, 20, rng) * HOUR)] = False
        if count > 2 and rng.random() < coming_and_going:
            kept[: rng.integers(slots // 6, slots * 3 // 4)] = False
        elif count > 1 and rng.random() < coming_and_going:
            kept[rng.integers(slots // 4, slots) :] = False
        sensor[:, ~kept] = np.nan
    return site


def spoil(
    sound: Floats, first: int, unit: float, resolution: float, rng: np.random.Generator
) -> Spoiled:
    """One stream with faults after slot `first`. `unit` is what a degree is to temperature."""
    sound = _rounded(sound, resolution)
    readings, labels = sound.copy(), np.zeros(len(sound) // WINDOW_SLOTS, np.float32)
    faults, shares = np.zeros(len(labels), int), [share for share, _ in FAULTS.values()]
    end, fault, recurs = first, rng.choice(len(FAULTS), p=shares), rng.choice([0, 0.9])
    rest = between(6, 40, rng)
    while (start := end + int(between(rest / 4, rest * 3, rng) * HOUR)) < len(sound):
        fault = fault if rng.random() < recurs else rng.choice(len(FAULTS), p=shares)
        kind = list(FAULTS)[fault]
        hours = between(3, 40, rng) if rng.random() < 0.87 else between(20, 120, rng)
        end = start + int(hours * HOUR)
        if rng.random() < 0.3:  # so that a leap between two windows is seen too
            start, end = (-(-slot // WINDOW_SLOTS) * WINDOW_SLOTS for slot in (start, end))
        details = np.random.default_rng(rng.integers(2**32))  # equal seeds keep equal times
        span = start + np.flatnonzero(sound[start:end] == sound[start:end])
        if len(span) < 2:
            continue
        readings[span] = _rounded(_fault(kind, sound, span, unit, details), resolution)
        windows = slice(start // WINDOW_SLOTS, (end - 1) // WINDOW_SLOTS + 1)
        changes = (
            (readings.reshape(-1, WINDOW_SLOTS)[windows]) - sound.reshape(-1, WINDOW_SLOTS)[windows]
        )
        counts = (changes == changes).sum(axis=1)
        touched = np.bincount(span // WINDOW_SLOTS - windows.start, minlength=len(counts))
        largest = np.nan_to_num(np.abs(changes)).max(axis=1)
        plain = largest > (0.4 * unit if kind in ("ramp", "drift") else 0)
        plain &= (touched >= counts / 4) | (kind == "spikes")
        doubtful = largest > 0 if kind == "spikes" else touched > 0
        labels[windows] = np.where(plain, 1, np.where(doubtful, np.nan, labels[windows]))
        faults[windows] = np.where(plain, fault, faults[windows])
    return Spoiled(readings, labels, faults)


def _fault(
    kind: str, sound: Floats, span: np.ndarray, unit: float, rng: np.random.Generator
) -> Floats:
    values, count, sign = sound[span], len(span), rng.choice([-1, 1])
    size = unit * (between(0.8, 6, rng) if rng.random() < 0.7 else between(4, 40, rng))
    noise, progress = rng.standard_normal(count), (span - span[0]) / (span[-1] - span[0])
    step = max(float(np.diff(values).std()), 0.005 * unit)
    match kind:
        case "walk":
            sigma = step * (between(0.8, 1.5, rng) if rng.random() < 0.5 else between(1.5, 10, rng))
            midpoints = int((span[-1] - span[0]) // (between(1.5, 6, rng) * HOUR))
            changed = random_walk_infill(values[None], sigma, midpoints, rng)[0]
        case "drift":
            rate = sign * size / count * between(1, 6, rng)
            changed = drift(values[None], rate, step * between(0.05, 1, rng), size, rng)[0]
        case "stuck":
            changed = np.full(count, values[0] + sign * size * rng.integers(2))
        case "spikes":
            signs = rng.choice([-1, 1], count) if rng.random() < 0.5 else sign
            heights = signs * size * rng.uniform(0.5, 1.5, count)
            changed = values + heights * (rng.random(count) < between(0.003, 0.25, rng))
        case "noise":
            loud = rng.random() < 0.3
            changed = values + noise * (size / 4 if loud else step * between(0.6, 10, rng))
        case "offset":
            changed = values + sign * size
        case "noisy offset":
            changed = values + sign * size + noise * size * between(0.02, 0.5, rng)
        case "gain":
            changed = values + sign * size * (1 + (values - values.mean()) / (20 * unit))
        case "ramp":
            changed = values + sign * 1.5 * size * progress ** between(1, 3, rng)
            changed += noise * step * rng.choice([0, 0, 0.5, 1])
        case _:
            known = np.flatnonzero(sound == sound)
            # Its source may be too old to be remembered.
            source = sound[known] if rng.random() < 0.75 else sound[known] + rng.normal(0, unit)
            changed = source[np.searchsorted(known, span - DAY * rng.integers(1, 4))]
    return np.asarray(changed, np.float32)


def _rounded(values: Floats, resolution: float) -> Floats:
    return np.asarray(np.round(values / resolution) * resolution if resolution else values, "f4")
