"""The forecast of the next hour's CO2, and the error that it reports."""

import asyncio
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensegate_cloud.forecast import forecast, forecast_places
from sensegate_edge.core.timestamps import format_time
from sensegate_edge.pipeline.delivery.output import Batch
from support.cloud import NINE, cloud_output, operated_cloud, release
from support.commands import cloud

DAYS = 500 + 100 * np.sin(np.arange(121) * np.pi / 12)


def readings(values, step=3600, start=NINE, **fields):
    usual = {"floor": "4", "unit": "ppm", "verdict": None}
    return [
        usual | {"time": format_time(start + n * step), "value": float(value)} | fields
        for n, value in enumerate(values)
    ]


async def test_a_forecast_from_a_real_cloud(tmp_path):
    command = "readings", "forecast", "--state-dir", tmp_path / "cloud", "--json"
    async with operated_cloud(tmp_path) as operated:
        assert "No CO2" in (await asyncio.to_thread(cloud, *command, ok=False)).stderr
        releases = [release(float(v), time=NINE + 3600 * n) for n, v in enumerate(DAYS[:-1])]
        async with cloud_output(await operated.enrolled("hall")) as output:
            await output.write(Batch("s", 0, releases))
        (row,) = json.loads((await asyncio.to_thread(cloud, *command)).stdout)
        early = await asyncio.to_thread(cloud, *command, "--until", "2026-01-02", ok=False)
    assert (row["room"], row["time"]) == ("413", format_time(NINE + 120 * 3600))
    assert row["co2"] == pytest.approx(DAYS[-1], abs=5) and "has passed" in row["note"]
    assert row["error"] < row["same_as_now_error"] / 3
    assert "15 of the 37 hours" in early.stderr


def test_the_error_is_that_of_forecasts_made_at_the_time():
    series = DAYS + np.random.default_rng(0).normal(0, 10, len(DAYS))
    before, after = forecast(series[:60]), forecast(series)
    misses = [abs(forecast(series[:n]).co2 - series[n]) for n in range(60, len(series))]
    total = after.error * after.hours_tested - before.error * before.hours_tested
    assert total == pytest.approx(sum(misses), abs=2)


@given(st.integers(0, 1000))
def test_a_forecast_worse_than_same_as_now_says_so(seed):
    walk = 2000 + np.random.default_rng(seed).normal(0, 20, 200).cumsum()
    (row,) = forecast_places(readings(walk), NINE)
    assert ("worse" in (row["note"] or "")) == (row["error"] > row["same_as_now_error"])
    assert row["error"] < 1.05 * row["same_as_now_error"]


def test_single_readings_under_pseudonyms_make_a_rooms_hours():
    raw = readings(np.repeat(DAYS, 4), step=900, room="413")
    raw = [one | {"device": f"alias-{n}"} for n, one in enumerate(raw)]
    raw += readings([9999] * 121, room="413", verdict="untrusted")
    raw += readings([9999] * 121, room="413", time_unknown=True)
    (row,) = forecast_places(raw[::-1], NINE)
    assert row["co2"] == forecast(DAYS).co2


def test_the_outdoor_air_and_a_maximum_stay_out_of_a_rooms_mean():
    stored = readings(DAYS, room="413")
    stored += readings(DAYS * 0 + 420, room="413", channel="outdoor")
    stored += readings(DAYS + 900, room="413", channel="max")
    latest = {row["channel"]: row["now"] for row in forecast_places(stored, NINE)}
    assert latest == {None: 500, "max": 1400, "outdoor": 420}


def test_gaps_and_half_hour_zones():
    stored = readings(DAYS, start=NINE + 1800)
    (row,) = forecast_places(stored[:50] + stored[60:], NINE)
    assert row["time"] == format_time(NINE + 1800 + 121 * 3600) and row["hours_tested"] == 85


@pytest.mark.parametrize(
    ("stored", "reason"),
    [
        (readings(DAYS, step=86400), "Temporal 3 or 4"),
        (readings(DAYS, time=None), "Temporal 0"),
        (readings(DAYS, value=None), "Activity 0"),
        (readings(DAYS[:36]), "36 of the 37"),
    ],
)
def test_too_little_is_explained(stored, reason):
    (row,) = forecast_places(stored, NINE)
    assert row["co2"] is None and reason in row["note"]
