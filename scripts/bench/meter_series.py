"""Makes seeded meter series: many kinds of load, with glitches and with sound events.

Each series has the true increase at each reading, and says which readings are wrong. The kinds in
`HELD_OUT_LOADS` and `HELD_OUT_EVENTS` were first run after the checks had been written.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Floats = NDArray[np.float64]

START = 1_767_225_600  # a midnight in UTC
DAYS = 4
MINUTES = DAYS * 1440
_HOURS = np.arange(MINUTES) / 60 % 24


@dataclass
class Series:
    """One meter's readings. `increases` has what was truly counted since the reading before."""

    attribute: str
    unit: str
    times: Floats
    values: Floats
    increases: Floats
    powers: Floats | None
    is_wrong: NDArray[np.bool_]
    is_sent: NDArray[np.bool_]
    channel: str | None = None


def _bursts(rng: Generator, per_day: float, minutes: float, rate: float) -> Floats:
    rates = np.zeros(MINUTES)
    for start in rng.integers(0, MINUTES, rng.poisson(per_day * DAYS) + 1):
        rates[start : start + int(rng.exponential(minutes)) + 1] += rate * rng.uniform(0.5, 1.2)
    return rates


def _house(rng: Generator) -> Floats:
    base = rng.uniform(0.1, 0.4) * (1 + 0.2 * rng.random(MINUTES))
    return base + _bursts(rng, 8, 5, 2) + _bursts(rng, 2, 50, 2.5)


def _sun(rng: Generator) -> Floats:
    clouds = np.repeat(rng.uniform(0.3, 1, MINUTES // 20), 20)
    return np.maximum(np.sin((_HOURS - 6) / 12 * np.pi), 0) * rng.uniform(1, 8) * clouds


class Load(NamedTuple):
    """A kind of meter. `rates` gives what it counts an hour, for each minute."""

    rates: Callable[[Generator], Floats]
    largest_total: float
    decimals: int
    attribute: str = "energy"
    unit: str = "kWh"


LOADS = {
    "house": Load(_house, 40_000, 3),
    "plug": Load(lambda rng: _bursts(rng, 4, 4, 2), 300, 2),
    "car charger": Load(lambda rng: _bursts(rng, 0.7, 180, 11), 9000, 2),
    "solar": Load(_sun, 30_000, 3),
    "factory": Load(lambda rng: np.where((_HOURS > 7) & (_HOURS < 17), 420.0, 20.0), 4e6, 0),
    "net meter": Load(lambda rng: _house(rng) - _sun(rng), 20_000, 3),
    "water": Load(lambda rng: _bursts(rng, 15, 3, 0.6), 2000, 3, "volume", "m3"),
    "rain": Load(lambda rng: _bursts(rng, 1, 90, 6), 900, 1, "rain", "mm"),
    "pump hours": Load(lambda rng: np.sign(_bursts(rng, 6, 60, 1)), 20_000, 2, "run_time", "h"),
}
HELD_OUT_LOADS = {
    "heat pump": Load(lambda rng: 0.03 + _bursts(rng, 14, 35, 3), 25_000, 1),
    "fridge": Load(lambda rng: np.where(np.arange(MINUTES) % 47 < 18, 0.09, 0.0), 500, 3),
    "gas": Load(lambda rng: _bursts(rng, 10, 25, 2), 15_000, 2, "volume", "m3"),
    "office": Load(lambda rng: 5 + _bursts(rng, 30, 90, 8), 600_000, 1),
}

Event = Callable[[Generator, Series, int], None]  # changes a series from a reading on


def _glitch(change: Callable[[Generator, Floats], Floats | float], hours: float = 0) -> Event:
    """Wrong values for one to three readings, or for some hours."""

    def apply(rng: Generator, series: Series, at: int) -> None:
        count = int(hours * 3600 / (series.times[1] - series.times[0])) or rng.choice([1, 1, 2, 3])
        span = slice(at, at + count)
        wrong = change(rng, series.values[span])
        series.is_wrong[span] |= wrong != series.values[span]
        series.values[span] = wrong

    return apply


def _misread_digit(rng: Generator, values: Floats) -> Floats:
    place = 10.0 ** rng.integers(0, max(int(np.log10(max(values[0], 1))), 0) + 1)
    digit = values[0] // place % 10
    return np.asarray(values + ((digit + rng.integers(1, 10)) % 10 - digit) * place)


def _first(change: Callable[[Generator, Floats], Floats | float]) -> Event:
    return lambda rng, series, _: _glitch(change)(rng, series, 0)


def _reset(rng: Generator, series: Series, at: int) -> None:
    series.values[at:] -= series.values[at - 1]


def _replacement(rng: Generator, series: Series, at: int) -> None:
    series.values[at:] += round(series.values[at] * rng.choice([-0.7, 2.0]))


def _rollover(rng: Generator, series: Series, at: int) -> None:
    limit = 10.0 ** np.ceil(np.log10(series.values.max()) + 1)
    series.values[:] = (series.values + limit - series.values[at]) % limit


def _daily(channel: str | None) -> Event:
    def apply(rng: Generator, series: Series, at: int) -> None:
        days = (series.times - START) // 86400
        series.values -= series.values[np.maximum(np.searchsorted(days, days) - 1, 0)]
        series.channel = channel

    return apply


def _outage(rng: Generator, series: Series, at: int) -> None:
    hours = (series.times - series.times[at]) / 3600
    series.is_sent &= ~((hours >= 0) & (hours < rng.uniform(1, 8)))


def _both(first: Event, second: Event, readings_later: int) -> Event:
    def apply(rng: Generator, series: Series, at: int) -> None:
        first(rng, series, at)
        second(rng, series, at + readings_later)

    return apply


_ZERO = _glitch(lambda rng, values: 0.0)
_JUMP = _glitch(lambda rng, values: values + round(10 ** rng.uniform(2, 6)))
EVENTS: dict[str, Event] = {
    "none": lambda rng, series, at: None,
    "zero": _ZERO,
    "zero for a night": _glitch(lambda rng, values: 0.0, hours=9),
    "dip": _glitch(lambda rng, values: values * rng.uniform(0.3, 0.99)),
    "leap": _JUMP,
    "misread digit": _glitch(_misread_digit),
    "first reading zero": _first(lambda rng, values: 0.0),
    "first reading huge": _first(lambda rng, values: values + 800_000),
    "reset": _reset,
    "replacement": _replacement,
    "rollover": _rollover,
    "daily counter": _daily("today"),
    "unnamed daily counter": _daily(None),
    "outage": _outage,
}
HELD_OUT_EVENTS: dict[str, Event] = {
    "lost decimal point": _glitch(lambda rng, values: values * rng.choice([10, 1000, 0.001])),
    "random words": _glitch(lambda rng, values: rng.integers(0, 2**32, len(values)) / 1000),
    "misread digit for hours": _glitch(_misread_digit, hours=3),
    "zero and then a leap": _both(_ZERO, _JUMP, 1),
    "zero after a reset": _both(_reset, _ZERO, 40),
    "zero in a daily counter": _both(_daily("today"), _ZERO, 0),
}


def make_series(load: Load, event: Event, seed: int) -> Series:
    """Four days of a load, read every 1 to 15 minutes, with one event after the first day."""
    rng = np.random.default_rng(seed)
    rates, minutes = load.rates(rng), int(rng.choice([1, 5, 10, 15], p=[0.1, 0.3, 0.4, 0.2]))
    start = round(load.largest_total * rng.uniform(0.1, 1))
    values = (start + np.cumsum(rates) / 60)[::minutes].round(load.decimals)
    has_power = load.unit == "kWh" and rng.random() < 0.5
    series = Series(
        load.attribute,
        load.unit,
        START + 60.0 * np.arange(0, MINUTES, minutes),
        values,
        np.diff(values, prepend=values[0]),
        (1000 * rates[::minutes]).round() if has_power else None,
        np.zeros(len(values), bool),
        np.ones(len(values), bool),
    )
    event(rng, series, int(rng.integers(len(values) // 4, 3 * len(values) // 4)))
    series.values = series.values.round(load.decimals)
    return series
