"""Measures how meter glitches are marked, and how far they move the hourly increase.

    python -m scripts.bench.meters [--held-out [SEED]] [--seeds N] [--by load|event] [RECORDING...]

SenseGate's scorer and release stage run beside two filters. After a filter, the increase is taken
as Home Assistant does for a `total_increasing` sensor: a fall of over 10% starts a new cycle.
A recording is JSON Lines of one meter whose total only rises. Its glitches are found in hindsight.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC
from math import inf
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray
from scripts.bench import meter_series
from scripts.bench.meter_series import Floats, Series, make_series
from scripts.bench.outlier_filters import hampel, home_assistant_outlier

from sensegate_edge.core.readings import Field, Message, Sample, Value, layout_of
from sensegate_edge.pipeline.interpret import Interpreter
from sensegate_edge.pipeline.release import PrivacySettings, ReleaseStage
from sensegate_edge.pipeline.score import Scorer
from sensegate_edge.pipeline.score.settings import ScoreSettings
from sensegate_models.attributes.vocabulary import STANDARD
from sensegate_models.runtimes import open_runtime

HELD_OUT_SEED = 1_000_000


class Result(NamedTuple):
    """Which of the readings sent were marked as they came, and each hour's increase."""

    is_marked: NDArray[np.bool_]
    hours: dict[float, float]


def sensegate(series: Series) -> Result:
    """The agent's verdicts, and its hourly aggregates."""
    scorer = Scorer(ScoreSettings(), open_runtime("numpy"), STANDARD)
    stage = ReleaseStage(PrivacySettings(privacy="4434"), UTC, STANDARD, bytes(32))
    fields = [Field(series.attribute, series.channel, series.unit, None)]
    columns = [series.values]
    if series.powers is not None:
        fields.append(Field("power", None, "W", None))
        columns.append(series.powers)
    layout, marks, releases = layout_of(tuple(fields)), [], []
    rows: list[list[Value]] = np.column_stack(columns)[series.is_sent].tolist()
    for time, values in zip(series.times[series.is_sent].tolist(), rows, strict=True):
        releases += stage.close(time)
        scorer.score(sample := Sample("meter", time, time, "", layout, values))
        stage.add_to_bucket(sample)
        marks.append(sample.judgements[0].verdict == "untrusted")
    hours = {
        release.time or 0.0: float(value or 0.0)
        for release in releases + stage.close(inf)
        for field, value in zip(release.layout.fields, release.values, strict=True)
        if field.attribute == series.attribute
    }
    return Result(np.array(marks), hours)


def after(apply: Callable[[Floats, Series], Floats]) -> Callable[[Series], Result]:
    """A method that filters the values, and takes its increases from what is left."""

    def run(series: Series) -> Result:
        values = series.values[series.is_sent]
        filtered = apply(values, series)
        return Result(values != filtered, _total_increasing(series, filtered))

    return run


METHODS = {
    "SenseGate": sensegate,
    "Hampel filter": after(lambda values, _: hampel(values)),
    "Outlier filter, radius 2": after(lambda values, _: home_assistant_outlier(values, 2)),
    # The least radius that marks nothing on the clean series, which no user can know in advance.
    "Outlier filter, ideal radius": after(
        lambda values, series: home_assistant_outlier(values, 2.6 * np.abs(series.increases).max())
    ),
}


def _total_increasing(series: Series, values: Floats) -> dict[float, float]:
    steps = np.diff(values, prepend=values[0])
    is_reset = values < 0.9 * (values - steps)
    return _by_hour(series.times[series.is_sent], np.where(is_reset, values, steps))


def _by_hour(times: Floats, increases: Floats) -> dict[float, float]:
    hours: dict[float, float] = defaultdict(float)
    for time, increase in zip(times.tolist(), increases.tolist(), strict=True):
        hours[time // 3600 * 3600] += increase
    return hours


def measure(series: Series, result: Result) -> dict[str, float]:
    """Counts of marks, and the errors of the hourly figures as shares of what was counted."""
    truth, is_wrong = _by_hour(series.times, series.increases), series.is_wrong[series.is_sent]
    errors = np.array([result.hours.get(hour, 0.0) - value for hour, value in truth.items()])
    sizes = np.abs(list(truth.values()))
    return {
        "series": 1,
        "wrong": is_wrong.sum(),
        "caught": (result.is_marked & is_wrong).sum(),
        "sound": (~is_wrong).sum(),
        "false": (result.is_marked & ~is_wrong).sum(),
        "hours": len(truth),
        "hours off": (np.abs(errors) > 0.02 * np.maximum(sizes, sizes.mean())).sum(),
        "sums off": int(abs(errors.sum()) > 0.02 * sizes.sum()),
        "ruined": int(np.abs(errors).max() > 10 * sizes.max()),
    }


def synthetic(held_out: int, seeds: int) -> Iterator[tuple[str, str, Series]]:
    """Each load with each event. With a seed to start from, the pairs with a held-out kind."""
    loads = meter_series.LOADS | (meter_series.HELD_OUT_LOADS if held_out else {})
    events = meter_series.EVENTS | (meter_series.HELD_OUT_EVENTS if held_out else {})
    seed = held_out
    for load in loads:
        for event in events:
            is_seen = load in meter_series.LOADS and event in meter_series.EVENTS
            is_daily_net = load == "net meter" and ("daily" in event or "reset" in event)
            for _ in range(0 if (held_out and is_seen) or is_daily_net else seeds):
                yield load, event, make_series(loads[load], events[event], seed := seed + 1)


def recorded(path: Path) -> Series:
    """A recording's first energy field. Totals that do not lead up to its last one are wrong."""
    interpreter, rows = Interpreter(open_runtime("numpy"), UTC, STANDARD, ()), []
    for line in map(orjson.loads, path.read_bytes().splitlines()):
        time = float(np.datetime64(line["time"].removesuffix("Z"), "s").astype(int))
        [sample] = interpreter.interpret(Message(line["topic"], line["payload"].encode(), time))
        found = dict(zip((f.attribute for f in sample.layout.fields), sample.values, strict=True))
        rows.append((time, found["energy"], found.get("power")))
    times, values, powers = np.array(rows, float).T
    is_wrong = (values < values[0]) | (values > values[-1])
    truth = np.interp(times, times[~is_wrong], values[~is_wrong])
    increases, is_sent = np.diff(truth, prepend=truth[0]), np.ones(len(times), bool)
    known_powers = None if np.isnan(powers).any() else powers
    return Series("energy", "kWh", times, values, increases, known_powers, is_wrong, is_sent)


def main() -> None:
    """Print a table with a row for each method, or for each of SenseGate's loads or events."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="*", type=Path)
    parser.add_argument("--held-out", nargs="?", type=int, const=HELD_OUT_SEED, default=0)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--by", choices=["load", "event"])
    options = parser.parse_args()
    cases = [(path.name, path.name, recorded(path)) for path in options.recordings]
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    for load, event, series in cases or synthetic(options.held_out, options.seeds):
        label = load if options.by == "load" else event
        for name, method in ({label: sensegate} if options.by else METHODS).items():
            rows[name].update(measure(series, method(series)))
    print("| | Series | Recall | False marks | Hours off by 2% | Sums off by 2% | Ruined |")
    print("|---|---|---|---|---|---|---|")
    for name, n in rows.items():
        recall = f"{n['caught'] / n['wrong']:.1%}" if n["wrong"] else "-"
        print(
            f"| {name} | {n['series']} | {recall} | {n['false'] / n['sound']:.3%} | "
            f"{n['hours off'] / n['hours']:.2%} | {n['sums off']} | {n['ruined']} |"
        )


if __name__ == "__main__":
    main()
