"""Turns clean sensor data into training sites, with lost readings and faults that come and go.

A site is an array of sensors x channels x 30-second slots, with NaN where there is no reading.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scripts.trust_training.climates import HOUR, log_uniform

from sensegate_models.network import Floats
from sensegate_models.sensor_trust.fault_types import Fault
from sensegate_models.sensor_trust.paper_faults import drift, random_walk_infill
from sensegate_models.sensor_trust.windows import DAY_WINDOWS, SLOT_SECONDS, WINDOW_SLOTS

DAY = DAY_WINDOWS * WINDOW_SLOTS
PERIODS = (1, 1, 1, 1, 1, 2, 2, 4, 4, 10, 10, 10, 10, 20, 30, 60, 120)  # in slots
# Each fault's probability, and the type that the network should report for it.
FAULTS = {
    "walk": (0.15, Fault.NOISE),
    "drift": (0.07, Fault.DRIFT),
    "stuck": (0.07, Fault.STUCK),
    "spikes": (0.1, Fault.SPIKES),
    "noise": (0.14, Fault.NOISE),
    "offset": (0.11, Fault.DRIFT),
    "noisy offset": (0.05, Fault.NOISE),
    "gain": (0.06, Fault.DRIFT),
    "ramp": (0.17, Fault.DRIFT),
    "replay": (0.08, Fault.REPLAY),
}


class LabelledStream(NamedTuple):
    readings: Floats
    labels: Floats  # for each window: 1 is faulty, 0 is normal, and NaN is barely touched
    faults: np.ndarray  # for each faulty window, its fault's index in FAULTS


def table_to_site(table: pd.DataFrame, channels: list[str]) -> Floats:
    """From a table with the columns `sensor`, `time` and one for each channel."""
    sensors = pd.factorize(table["sensor"])[0]
    slots = ((table["time"] - table["time"].min()) // SLOT_SECONDS).to_numpy(int)
    values = np.full((sensors.max() + 1, len(channels), slots.max() + 1), np.nan, np.float32)
    values[sensors, :, slots] = table[channels]
    return values


def random_excerpt(values: Floats, count: int, slots: int, rng: np.random.Generator) -> Floats:
    """A span of `count` random sensors, sometimes reversed, rescaled or with added noise."""
    sensors, first = rng.permutation(len(values))[:count], rng.integers(values.shape[2] - slots)
    site = values[sensors, :, first : first + slots]
    site = site[..., :: rng.choice([1, 1, 1, -1])]  # reversed in time, it is new data
    site = site * np.float32(rng.choice([1, 1, 1, 1.5, 0.6, 0.3]))
    site += rng.choice([0, 0, 0, 0, 0.02, 0.08]) * rng.standard_normal(site.shape, np.float32)
    return site


def drop_readings(site: Floats, periods: Sequence[int], rng: np.random.Generator) -> Floats:
    """Keep one reading in each period, less losses, outages, late starts and early ends."""
    site = site[:, : rng.choice([1, 1, 2])].astype(np.float32)
    count, slots, period = len(site), site.shape[2], rng.choice(periods)
    loss, outages = rng.choice([0, 0, 0.03, 0.3]), rng.choice([0, 0, 1, 6])
    threshold = log_uniform(0.1, 0.5, rng) * (rng.random() < 0.05)
    turnover = rng.choice([0, 0.1, 0.35])
    for start in rng.integers(slots, size=rng.poisson(0.7)):  # the gateway was off
        site[..., start : start + int(log_uniform(0.5, 40, rng) * HOUR)] = np.nan
    for sensor in site:
        phase = rng.integers(period)
        known = np.roll(sensor[0] == sensor[0], -phase).reshape(-1, period)
        kept = np.roll(known & (known.cumsum(axis=1) == 1), phase).ravel()
        if threshold:  # it reports when the value has changed, or after an hour
            changes = np.diff(np.round(np.nan_to_num(sensor[0]) / threshold), prepend=0) != 0
            kept = (changes | (np.arange(slots) % HOUR == phase)) & (sensor[0] == sensor[0])
        kept &= rng.random(slots, np.float32) >= loss * rng.uniform(0, 2)
        for start in rng.integers(slots, size=rng.poisson(outages)):
            kept[start : start + int(log_uniform(0.2, 20, rng) * HOUR)] = False
        if count > 2 and rng.random() < turnover:
            kept[: rng.integers(slots // 6, slots * 3 // 4)] = False
        elif count > 1 and rng.random() < turnover:
            kept[rng.integers(slots // 4, slots) :] = False
        sensor[:, ~kept] = np.nan
    return site


def add_faults(
    clean: Floats, first: int, scale: float, resolution: float, rng: np.random.Generator
) -> LabelledStream:
    """Round one stream to `resolution`, and add faults from slot `first` on.

    Faults are sized for degrees Celsius, and then multiplied by `scale`.
    """
    clean = rounded(clean, resolution)
    readings, labels = clean.copy(), np.zeros(len(clean) // WINDOW_SLOTS, np.float32)
    faults, shares = np.zeros(len(labels), int), [share for share, _ in FAULTS.values()]
    end, fault, recurrence = first, rng.choice(len(FAULTS), p=shares), rng.choice([0, 0.9])
    pause = log_uniform(6, 40, rng)  # the usual hours between two faults
    while (start := end + int(log_uniform(pause / 4, pause * 3, rng) * HOUR)) < len(clean):
        fault = fault if rng.random() < recurrence else rng.choice(len(FAULTS), p=shares)
        kind = list(FAULTS)[fault]
        hours = log_uniform(3, 40, rng) if rng.random() < 0.87 else log_uniform(20, 120, rng)
        end = start + int(hours * HOUR)
        if rng.random() < 0.3:  # so that some level shifts fall between two windows
            start, end = (-(-slot // WINDOW_SLOTS) * WINDOW_SLOTS for slot in (start, end))
        # The fault has its own generator, so that streams with one seed fail at the same times.
        fault_rng = np.random.default_rng(rng.integers(2**32))
        span = start + np.flatnonzero(clean[start:end] == clean[start:end])
        if len(span) < 2:
            continue
        readings[span] = rounded(_faulty_values(kind, clean, span, scale, fault_rng), resolution)
        windows = slice(start // WINDOW_SLOTS, (end - 1) // WINDOW_SLOTS + 1)
        by_window = readings.reshape(-1, WINDOW_SLOTS), clean.reshape(-1, WINDOW_SLOTS)
        changes = by_window[0][windows] - by_window[1][windows]
        counts = (changes == changes).sum(axis=1)
        touched = np.bincount(span // WINDOW_SLOTS - windows.start, minlength=len(counts))
        largest = np.nan_to_num(np.abs(changes)).max(axis=1)
        clearly_faulty = largest > (0.4 * scale if kind in ("ramp", "drift") else 0)
        clearly_faulty &= (touched >= counts / 4) | (kind == "spikes")
        affected = largest > 0 if kind == "spikes" else touched > 0
        labels[windows] = np.where(clearly_faulty, 1, np.where(affected, np.nan, labels[windows]))
        faults[windows] = np.where(clearly_faulty, fault, faults[windows])
    return LabelledStream(readings, labels, faults)


def _faulty_values(
    kind: str, clean: Floats, span: np.ndarray, scale: float, rng: np.random.Generator
) -> Floats:
    values, count, sign = clean[span], len(span), rng.choice([-1, 1])
    size = scale * (log_uniform(0.8, 6, rng) if rng.random() < 0.7 else log_uniform(4, 40, rng))
    noise, progress = rng.standard_normal(count), (span - span[0]) / (span[-1] - span[0])
    step = max(float(np.diff(values).std()), 0.005 * scale)
    match kind:
        case "walk":
            sigma = step * (
                log_uniform(0.8, 1.5, rng) if rng.random() < 0.5 else log_uniform(1.5, 10, rng)
            )
            midpoints = int((span[-1] - span[0]) // (log_uniform(1.5, 6, rng) * HOUR))
            changed = random_walk_infill(values[None], sigma, midpoints, rng)[0]
        case "drift":
            rate = sign * size / count * log_uniform(1, 6, rng)
            changed = drift(values[None], rate, step * log_uniform(0.05, 1, rng), size, rng)[0]
        case "stuck":
            changed = np.full(count, values[0] + sign * size * rng.integers(2))
        case "spikes":
            signs = rng.choice([-1, 1], count) if rng.random() < 0.5 else sign
            heights = signs * size * rng.uniform(0.5, 1.5, count)
            changed = values + heights * (rng.random(count) < log_uniform(0.003, 0.25, rng))
        case "noise":
            loud = rng.random() < 0.3
            changed = values + noise * (size / 4 if loud else step * log_uniform(0.6, 10, rng))
        case "offset":
            changed = values + sign * size
        case "noisy offset":
            changed = values + sign * size + noise * size * log_uniform(0.02, 0.5, rng)
        case "gain":
            changed = values + sign * size * (1 + (values - values.mean()) / (20 * scale))
        case "ramp":
            changed = values + sign * 1.5 * size * progress ** log_uniform(1, 3, rng)
            changed += noise * step * rng.choice([0, 0, 0.5, 1])
        case _:
            known = np.flatnonzero(clean == clean)
            # A replay. An offset stands in for a source that is too old to be in the history.
            source = clean[known] if rng.random() < 0.75 else clean[known] + rng.normal(0, scale)
            changed = source[np.searchsorted(known, span - DAY * rng.integers(1, 4))]
    return np.asarray(changed, np.float32)


def rounded(values: Floats, resolution: float) -> Floats:
    return np.asarray(np.round(values / resolution) * resolution if resolution else values, "f4")
