"""Forecasts the next hour's mean CO2 for each place, for `sensegate readings forecast`.

The model is a ridge regression on the change from one hour to the next. It is evaluated by
walk-forward validation, against the persistence baseline, which users see as "same as now".
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensegate_common.web.formatting import format_rfc3339

HISTORY_HOURS = 8 * 7 * 24
MIN_TRAINING_HOURS = 24  # before the first hour that is tested
MIN_TEST_HOURS = 12
SAME_AS_NOW = "same as now"
_RIDGE_PENALTY = 0.05
_MIN_CHANGE_PPM = 5.0  # smaller changes weigh as much as this one; it also sets the least penalty
_HOUR = 3600

Series = NDArray[np.float64]  # one value an hour, with NaN in gaps


class SeriesKey(NamedTuple):
    """The place and channel of one hourly series. `device` is set only if no room is known."""

    node: str | None
    building: str | None
    floor: str | None
    room: str | None
    zone: str | None
    device: str | None
    channel: str | None  # such as "outdoor" or "max"


class Forecast(NamedTuple):
    """The next hour's CO2 in ppm, and the method that gave it.

    Both errors are mean absolute errors in ppm over `hours_tested` hours, each of which was
    forecast from earlier hours only.
    """

    co2: float
    method: str
    error: float
    same_as_now_error: float
    hours_tested: int


def forecast_places(readings: Iterable[Mapping[str, Any]], now: float) -> list[dict[str, Any]]:
    """A row for each place and channel of these readings. Where `co2` is null, `note` says why."""
    sums: dict[SeriesKey, dict[int, list[float]]] = defaultdict(dict)
    offsets: dict[SeriesKey, set[float]] = defaultdict(set)
    for reading in readings:
        key = SeriesKey(*map(reading.get, SeriesKey._fields))
        if key.room:  # one series for the room, since devices and pseudonyms change
            key = key._replace(device=None)
        hours, value = sums[key], reading["value"]
        if (
            reading["time"]
            and not reading.get("time_unknown")
            and not reading.get("unit_doubtful")
            and type(value) in (int, float)
            and reading["unit"] in ("ppm", None)
            and reading["verdict"] != "untrusted"
        ):
            hour, offset = divmod(datetime.fromisoformat(reading["time"]).timestamp(), _HOUR)
            if len(offsets[key]) < 2:
                offsets[key].add(offset)
            sum_and_count = hours.setdefault(int(hour), [0, 0])
            sum_and_count[0] += value
            sum_and_count[1] += 1
    return [
        key._asdict() | _forecast_row(sums[key], offsets[key], now)
        for key in sorted(sums, key=lambda key: [part or "" for part in key])
    ]


def forecast(series: Series) -> Forecast | None:
    """Forecast the hour after a series of hourly means. Returns None if the series is too short."""
    change = np.append(np.diff(series), np.nan)  # from each hour to the next
    known = ~np.isnan(change)
    tested = known & (_sum_before(known * 1.0) >= MIN_TRAINING_HOURS)
    if tested.sum() < MIN_TEST_HOURS:
        return None
    change = np.nan_to_num(change)
    predicted = _expanding_ridge(_features(series, change, known), change, known)
    # The regression is used only while its total error so far is no more than the baseline's.
    beats_baseline = _sum_before(tested * (np.abs(change) - np.abs(change - predicted))) >= 0
    predicted = np.where(beats_baseline, predicted, 0)
    return Forecast(
        round(max(0, float(series[-1] + predicted[-1])), 1),
        "regression" if beats_baseline[-1] else SAME_AS_NOW,
        round(float(np.abs(change - predicted)[tested].mean()), 2),
        round(float(np.abs(change)[tested].mean()), 2),
        int(tested.sum()),
    )


def _features(series: Series, change: Series, known: NDArray[np.bool_]) -> NDArray[np.float64]:
    """A row for each hour, with five columns.

    They are the last two changes, the difference from the past day's mean, and the mean change
    at this hour over the past seven days and on this weekday over the past four weeks.
    """

    def lagged(values: Series, hours: int) -> Series:
        return np.append(np.zeros(hours), values)[: len(values)]

    def mean_of_lags(values: Series, present: Series, lags: range) -> Series:
        total, count = (sum(lagged(each, lag) for lag in lags) for each in (values, present))
        return np.asarray(total / np.maximum(count, 1))

    daily_mean = mean_of_lags(np.nan_to_num(series), ~np.isnan(series) * 1.0, range(24))
    columns = [
        lagged(change, 1),
        lagged(change, 2),
        np.nan_to_num(series - daily_mean),
        mean_of_lags(change, known.astype(float), range(24, 8 * 24, 24)),
        mean_of_lags(change, known.astype(float), range(168, 5 * 168, 168)),
    ]
    return np.column_stack(columns)


def _expanding_ridge(
    features: NDArray[np.float64], change: Series, known: NDArray[np.bool_]
) -> Series:
    """A ridge regression for every hour at once, each fitted to the hours before it."""
    # Weighting by 1 / |change| approximates an absolute loss, so that outliers do not dominate.
    weighted = features * (known / np.maximum(np.abs(change), _MIN_CHANGE_PPM))[:, None]
    gram = _sum_before(weighted[:, :, None] * features[:, None, :])
    gram += np.eye(features.shape[1]) * (_RIDGE_PENALTY * gram + _MIN_CHANGE_PPM)
    weights = np.linalg.solve(gram, _sum_before(weighted * change[:, None])[..., None])[..., 0]
    return np.asarray((features * weights).sum(axis=1))


def _sum_before(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each hour, the sum over all earlier hours."""
    return np.concatenate([np.zeros_like(values[:1]), values[:-1].cumsum(axis=0)])


def _forecast_row(hours: dict[int, list[float]], offsets: set[float], now: float) -> dict[str, Any]:
    """One place's forecast and notes, from the sum and count of its values in each hour."""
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
        have, need = np.isfinite(np.diff(series)).sum() + 1, MIN_TRAINING_HOURS + MIN_TEST_HOURS + 1
        return row | {"note": f"has {have} of the {need} hours in a row that a forecast needs"}
    # Hourly buckets follow the site's clock, which may be half an hour off UTC's.
    start = (last + 1) * _HOUR + (min(offsets) if len(offsets) == 1 else 0)
    notes = []
    if result.error > result.same_as_now_error:
        notes.append(f'has done worse than "{SAME_AS_NOW}"')
    if start + _HOUR < now:
        notes.append("nothing newer is stored, so this hour has passed")
    time = format_rfc3339(int(start))
    latest = round(float(series[-1]), 1)
    return {"time": time, "now": latest, **result._asdict(), "note": "; ".join(notes) or None}
