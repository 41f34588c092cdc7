"""Test cases for the sensor-trust benchmark: tables of readings whose faults are known."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scripts.bench import trust_data, trust_faults
from scripts.bench.trust_data import DAY, TEST_MOTES
from scripts.bench.trust_methods import Alarms

from sensegate_models.sensor_trust.windows import WINDOW_SECONDS

VARIANTS = ("random", "malfunction", "bias", "drift", "polydrift", "mixed")


class Case(NamedTuple):
    """Each reading in the table is marked `faulty`, `spike` and `counted` (in the results)."""

    kind: str
    table: pd.DataFrame
    until: float  # the end of calibration


def outcomes(case: Case, alarms: Alarms) -> pd.DataFrame:
    """One row for each window, saying whether it is `faulty` and whether it raised an `alarm`.

    A faulty window holds a spike or is a quarter faulty. A clean one has no faulty reading. Those
    in between are left out.
    """
    table = case.table[case.table["counted"]]
    grouped = table.groupby([table["sensor"], (table["time"] // WINDOW_SECONDS).astype(int)])
    windows = grouped.agg(share=("faulty", "mean"), spike=("spike", "any"))
    windows["faulty"] = (windows["share"] >= 0.25) | windows["spike"]
    windows["alarm"] = [(str(sensor), window) in alarms for sensor, window in windows.index]
    return windows[windows["faulty"] | (windows["share"] == 0)].assign(kind=case.kind)


def nine_kinds(table: pd.DataFrame, kind: str, seed: int) -> Case:
    """After four days of calibration, each test mote has one faulty day out of the next four."""
    rng = np.random.default_rng([seed, trust_faults.NINE_KINDS.index(kind)])
    until = (table["time"].min() // DAY + 4) * DAY
    table = table[table["time"] < until + 4 * DAY].assign(faulty=False)
    for day, mote in enumerate(rng.permutation(TEST_MOTES)):
        own = table[table["sensor"] == mote]
        span = own[(own["time"] - until) // DAY == day]
        changed = trust_faults.day_long(kind, span, own, rng)
        table.loc[span.index, "faulty"] = kind != "spike" or changed != span["temperature"]
        table.loc[span.index, "temperature"] = changed
    counted = table["sensor"].isin(TEST_MOTES) & (table["time"] >= until)
    return Case(
        kind, table.assign(spike=table["faulty"] & (kind == "spike"), counted=counted), until
    )


def thinned(case: Case, seconds: int) -> Case:
    """The case with only each sensor's first reading in each period of this length."""
    periods = case.table[["sensor"]].assign(period=case.table["time"] // seconds)
    return case._replace(table=case.table[~periods.duplicated()])


def spliced(path: Path, seed: int) -> Iterator[Case]:
    """All are clean for half of the span. Then a quarter of the sensors take a faulty variant."""
    table = trust_data.read(path, "mote_id", "timestamp")
    until = (table["time"].min() + table["time"].max()) / 2 // WINDOW_SECONDS * WINDOW_SECONDS
    later = table["time"] >= until
    rng = np.random.default_rng(seed)
    sensors = rng.permutation(table.loc[later, "sensor"].unique())
    count = -(-len(sensors) // 4)
    for turn, variant in enumerate(VARIANTS):
        swapped = later & table["sensor"].isin(np.roll(sensors, -turn * count)[:count])
        case = table[table["variant"] == np.where(swapped, variant, "clean")]
        labels = {"faulty": case["fault"] != 0, "spike": case["fault"] == 1}
        yield Case(variant, case.assign(**labels, counted=case["time"] >= until), until)
