"""Loads the public sensor data sets, and splits them into training and test parts.

Each is a table with the columns `sensor`, `time` (Unix seconds) and its values.
"""

from functools import cache
from pathlib import Path

import pandas as pd

DAY = 86400
TRAINING_MOTES, TEST_MOTES = (1, 4, 19, 22, 33), (6, 23, 34, 45)
# The stations of the public fault benchmark, whose days end on 6 October.
BENCHMARK_STATIONS = (2, 6, 7, 9, 15, 17, 18, 19, 20, 29)
_AIR = ("temperature", "humidity", "illuminance")
# Buildings with no known fault: the file, its columns of sensors and times, and its attributes.
BUILDINGS = {
    "flat": (
        "flat.csv.gz",
        "device",
        "time",
        {**{name: name for name in _AIR}, "setpoint": "temperature_setpoint"},
    ),
    "ROBOD": (
        "robod-sde4-5min.csv.gz",
        "room",
        "timestamp",
        {
            "air_temperature": "temperature",
            "indoor_relative_humidity": "humidity",
            "illuminance": "illuminance",
            "indoor_co2": "co2",
            "sound_pressure_level": "sound_level",
            "occupant_count": "people_count",
        },
    ),
    "UCI office": (
        "uci-occupancy-1min.csv.gz",
        "room",
        "date",
        {
            "Temperature": "temperature",
            "Humidity": "humidity",
            "Light": "illuminance",
            "CO2": "co2",
        },
    ),
}


def seconds(date: str) -> float:
    return float(pd.Timestamp(date, tz="UTC").timestamp())


@cache
def read(path: Path, sensor: str, time: str) -> pd.DataFrame:
    table = pd.read_csv(path).rename(columns={sensor: "sensor", time: "time"})
    if not pd.api.types.is_numeric_dtype(table["time"]):
        times = pd.to_datetime(table["time"], format="ISO8601", utc=True)
        table["time"] = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return table.sort_values("time", kind="stable", ignore_index=True)


def raw_intel(data: Path) -> pd.DataFrame:
    return read(data / "sensors" / "intel_lab_9motes.csv.gz", "moteid", "timestamp")


def intel(data: Path, first: str, end: str) -> pd.DataFrame:
    """Batteries fail after 17 March. Until then, temperatures from 12 to 37 degC are valid."""
    table = raw_intel(data)
    valid = table["temperature"].between(12, 37) & table["humidity"].between(0, 100)
    return table[valid & table["time"].between(seconds(first), seconds(end))]


def late_sensorscope(data: Path) -> pd.DataFrame:
    """The stations and days that the fault benchmark leaves alone, without their error value."""
    table = read(data / "sensors" / "sensorscope_23stations.csv.gz", "station", "unix_time")
    table = table.rename(columns={"ambient_temp": "temperature"})
    apart = ~table["sensor"].isin(BENCHMARK_STATIONS) & (table["time"] >= seconds("2007-10-07"))
    return table[apart & table["temperature"].between(-25, 25) & (table["temperature"] != -1)]


def keti(data: Path) -> pd.DataFrame:
    return read(data / "buildings" / "keti-sdh-1min.csv.gz", "room", "timestamp")


def robod(data: Path) -> pd.DataFrame:
    """The first collection period of ROBOD, which has only the weekends missing."""
    table = read(data / "buildings" / "robod-sde4-5min.csv.gz", "room", "timestamp")
    return table[table["time"] < seconds("2021-10-05")]


def building(data: Path, name: str) -> pd.DataFrame:
    """One of `BUILDINGS`, with `sensor`, `time`, `attribute` and `value` for each reading."""
    file, sensor, time, attributes = BUILDINGS[name]
    table = read(data / "buildings" / file, sensor, time).rename(columns=attributes)
    rows = table.melt(["sensor", "time"], list(attributes.values()), "attribute").dropna()
    return rows.astype({"sensor": str}).sort_values("time", kind="stable", ignore_index=True)
