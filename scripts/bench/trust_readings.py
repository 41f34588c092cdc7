"""Measures the verdicts on single readings in real buildings: as they are, and with glitches."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scripts.bench import trust_data
from scripts.bench.outlier_filters import hampel, home_assistant_outlier
from scripts.bench.trust_methods import new_scorer

from sensegate_edge.core.alerts import Alert
from sensegate_edge.core.readings import Field, Sample, layout_of
from sensegate_models.attributes.vocabulary import STANDARD

GLITCH_SHARE = 0.002  # of readings
# The smallest glitch. Sizes reach ten times that, and are spread evenly on a log scale.
MIN_GLITCHES = {"temperature": 2.0, "humidity": 8.0, "co2": 250.0}
FILTER_RADIUS = 0.75  # of the smallest glitch, which only a tuned filter would know


def score_readings(readings: pd.DataFrame) -> tuple[pd.DataFrame, list[Alert]]:
    """Add whether each reading is untrusted `live`, and once `settled`. Also gives the alerts."""
    scorer, alerts = new_scorer(), []
    live, settled = np.zeros((2, len(readings)), bool)
    layouts = {
        name: layout_of((Field(name, None, STANDARD[name].unit, None),))
        for name in readings["attribute"].unique()
    }
    provisional: dict[tuple[str, str], list[int]] = {}
    rows = readings[["time", "sensor", "attribute", "value"]].itertuples(index=False, name=None)
    for index, (time, sensor, attribute, value) in enumerate(rows):
        if time >= scorer.due:
            alerts += scorer.tick(time)
        scorer.score(sample := Sample(sensor, time, time, "", layouts[attribute], [value]))
        [judgement] = sample.judgements
        live[index] = settled[index] = judgement.verdict == "untrusted"
        if judgement.settles or not judgement.provisional:
            held = provisional.pop((sensor, attribute), [])
            if judgement.settles:
                settled[held] = judgement.settles == "untrusted"
        if judgement.provisional:
            provisional.setdefault((sensor, attribute), []).append(index)
    raised = [alert for alert in alerts if (alert.kind, alert.state) == ("untrusted", "raised")]
    return readings.assign(live=live, settled=settled), raised


def sound(data: Path, seeds: int) -> Iterator[dict[str, object]]:
    """False alerts and untrusted readings in buildings with no known fault. No calibration."""
    for name in trust_data.BUILDINGS:
        scored, alerts = score_readings(trust_data.building(data, name))
        days = scored.assign(day=scored["time"] // trust_data.DAY)
        years = len(days[["sensor", "attribute", "day"]].drop_duplicates()) / 365
        yield {
            "building": name,
            "stream_years": f"{years:.1f}",
            "alerts": len(alerts),
            "untrusted": f"{scored['live'].mean():.3%}",
        }


def glitches(data: Path, seeds: int) -> Iterator[dict[str, object]]:
    """Single glitches in those buildings, beside a Hampel filter and Home Assistant's filter."""
    for name in trust_data.BUILDINGS:
        readings = trust_data.building(data, name)
        readings = readings[readings["attribute"].isin(MIN_GLITCHES)]
        marks = pd.concat(_marks(_with_glitches(readings, seed)) for seed in range(seeds))
        is_glitch = marks.pop("is_glitch")
        for method, marked in marks.items():
            yield {
                "building": name,
                "method": method,
                "caught": f"{marked[is_glitch].mean():.1%}",
                "sound_marked": f"{marked[~is_glitch].mean():.3%}",
            }


def _with_glitches(readings: pd.DataFrame, seed: int) -> pd.DataFrame:
    rng, count = np.random.default_rng(seed), len(readings)
    is_glitch = rng.random(count) < GLITCH_SHARE
    sizes = readings["attribute"].map(MIN_GLITCHES) * 10 ** rng.random(count)
    values = readings["value"] + is_glitch * sizes * rng.choice([-1, 1], count)
    return readings.assign(value=values, is_glitch=is_glitch).reset_index(drop=True)


def _marks(readings: pd.DataFrame) -> pd.DataFrame:
    """For each reading, whether it is a glitch, and whether each method marks it."""
    scored, _ = score_readings(readings)
    marks = {"SenseGate, in aggregates": scored["settled"], "SenseGate, live": scored["live"]}
    filters = {
        "Hampel": lambda values, _: hampel(values),
        "Hampel, tuned": hampel,
        "Home Assistant, tuned": home_assistant_outlier,
    }
    for method, run in filters.items():
        marked = np.zeros(len(readings), bool)
        for (_, attribute), stream in readings.groupby(["sensor", "attribute"]):
            values = stream["value"].to_numpy(float)
            marked[stream.index] = run(values, FILTER_RADIUS * MIN_GLITCHES[attribute]) != values
        marks[method] = pd.Series(marked)
    return pd.DataFrame({"is_glitch": readings["is_glitch"], **marks})
