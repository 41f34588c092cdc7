"""The next hour's CO2 for each place, beside how well "same as now" would have done."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

HISTORY_HOURS = 8 * 7 * 24
FIRST_HOURS = 24  # that the model learns from before it is first tested
FEWEST_TESTS = 12
SAME_AS_NOW = "same as now"
_RIDGE = 0.05
_CALM = 5.0  # ppm
_HOUR = 3600

Series = NDArray[np.float64]  # one value an hour, with NaN in gaps


class Source(NamedTuple):
    node: str | None
    building: str | None
    floor: str | None
    room: str | None
    zone: str | None
    device: str | None


class Forecast(NamedTuple):
    co2: float
    method: str
    error: float  # the mean absolute error of this whole procedure, on hours that it had not seen
    same_as_now_error: float
    hours_tested: int


def forecast_places(readings: Iterable[Mapping[str, Any]], now: float) -> list[dict[str, Any]]:
    """A row for each place in these CO2 readings. Where `co2` is null, `note` says why."""
    sums: dict[Source, dict[int, list[float]]] = defaultdict(dict)
    offsets: dict[Source, set[float]] = defaultdict(set)
    for reading in readings:
        source = Source(*map(reading.get, Source._fields))
        if source.room:  # a room outlasts its devices and their pseudonyms
            source = source._replace(device=None)
        hours, value = sums[source], reading["value"]
        if (
            reading["time"]
            and type(value) in (int, float)
            and reading["unit"] in ("ppm", None)
            and reading["verdict"] != "untrusted"
        ):
            hour, offset = divmod(datetime.fromisoformat(reading["time"]).timestamp(), _HOUR)
            if len(offsets[source]) < 2:
                offsets[source].add(offset)
            tally = hours.setdefault(int(hour), [0, 0])
            tally[0] += value
            tally[1] += 1
    return [
        source._asdict() | _describe(sums[source], offsets[source], now)
        for source in sorted(sums, key=lambda source: [part or "" for part in source])
    ]


def forecast(series: Series) -> Forecast | None:
    """Walks through the hours, and forecasts each from earlier ones alone. None if too few."""
    change = np.append(np.diff(series), np.nan)  # from each hour to the next
    known = ~np.isnan(change)
    tested = known & (_before(known * 1.0) >= FIRST_HOURS)
    if tested.sum() < FEWEST_TESTS:
        return None
    change = np.nan_to_num(change)
    guess = _regress(_features(series, change, known), change, known)
    # The model speaks only while its record so far is better than silence.
    ahead = _before(tested * (np.abs(change) - np.abs(change - guess))) >= 0
    guess = np.where(ahead, guess, 0)
    return Forecast(
        round(max(0, float(series[-1] + guess[-1])), 1),
        "regression" if ahead[-1] else SAME_AS_NOW,
        round(float(np.abs(change - guess)[tested].mean()), 2),
        round(float(np.abs(change)[tested].mean()), 2),
        int(tested.sum()),
    )


def _features(series: Series, change: Series, known: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The last two changes, the level over the past day's, and this hour's change on past days."""

    def earlier(values: Series, hours: int) -> Series:
        return np.append(np.zeros(hours), values)[: len(values)]

    def mean_at(values: Series, present: Series, lags: range) -> Series:
        total, count = (sum(earlier(each, lag) for lag in lags) for each in (values, present))
        return np.asarray(total / np.maximum(count, 1))

    level = mean_at(np.nan_to_num(series), ~np.isnan(series) * 1.0, range(24))
    columns = [
        earlier(change, 1),
        earlier(change, 2),
        np.nan_to_num(series - level),
        mean_at(change, known.astype(float), range(24, 8 * 24, 24)),
        mean_at(change, known.astype(float), range(168, 5 * 168, 168)),
    ]
    return np.column_stack(columns)


def _regress(features: NDArray[np.float64], change: Series, known: NDArray[np.bool_]) -> Series:
    """A ridge regression for every hour at once, each fitted to the hours before it."""
    # Dividing by its size makes a squared error an absolute one, so one crowd cannot rule the fit.
    weighted = features * (known / np.maximum(np.abs(change), _CALM))[:, None]
    gram = _before(weighted[:, :, None] * features[:, None, :])
    gram += np.eye(features.shape[1]) * (_RIDGE * gram + _CALM)
    weights = np.linalg.solve(gram, _before(weighted * change[:, None])[..., None])[..., 0]
    return np.asarray((features * weights).sum(axis=1))


def _before(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each hour, the sum over all earlier hours."""
    return np.concatenate([np.zeros_like(values[:1]), values[:-1].cumsum(axis=0)])


def _describe(hours: dict[int, list[float]], offsets: set[float], now: float) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys(("time", "now", *Forecast._fields))
    if not hours:
        return row | {"note": "no trusted value with a time (hidden at Activity 0 or Temporal 0)"}
    last = max(hours)
    recent = range(max(min(hours), last - HISTORY_HOURS), last + 1)
    series = np.array([hours[h][0] / hours[h][1] if h in hours else np.nan for h in recent])
    result = forecast(series)
    if result is None:
        steps = np.diff(sorted(hours))
        if len(steps) and steps.min() >= 23:
            return row | {"note": "values are a day or more apart; hours need Temporal 3 or 4"}
        have, need = np.isfinite(np.diff(series)).sum() + 1, FIRST_HOURS + FEWEST_TESTS + 1
        return row | {"note": f"has {have} of the {need} hours in a row that a forecast needs"}
    # Hourly buckets follow the site's clock, which may be half an hour off UTC's.
    start = (last + 1) * _HOUR + (min(offsets) if len(offsets) == 1 else 0)
    notes = []
    if result.error > result.same_as_now_error:
        notes.append(f'has done worse than "{SAME_AS_NOW}"')
    if start + _HOUR < now:
        notes.append("nothing newer is stored, so this hour has passed")
    time = datetime.fromtimestamp(start, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    latest = round(float(series[-1]), 1)
    return {"time": time, "now": latest, **result._asdict(), "note": "; ".join(notes) or None}
