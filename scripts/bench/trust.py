"""Measure the sensor-trust detector, beside simple rules and IsolationForest.

Usage: python -m scripts.bench.trust DATA_FOLDER [PART]... [--seeds N]

The parts are faults, published, sparse, alerts, sound, glitches and cost. The default is all.
"""

import time
import tracemalloc
from collections.abc import Iterable, Iterator
from math import inf
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scripts.bench import trust_cases, trust_data
from scripts.bench.trust_cases import Case, outcomes
from scripts.bench.trust_faults import NINE_KINDS
from scripts.bench.trust_methods import METHODS, new_scorer, run_scorer
from scripts.bench.trust_readings import glitches, sound

from sensegate_cloud.cli.printing import print_rows
from sensegate_edge.core.readings import Field, Sample, layout_of
from sensegate_models.runtimes import open_runtime
from sensegate_models.sensor_trust.anomaly_scores import score_streams
from sensegate_models.sensor_trust.detector import Detector, summarise_in_batches
from sensegate_models.sensor_trust.site_model import SiteModel
from sensegate_models.sensor_trust.state import StreamKind
from sensegate_models.sensor_trust.window_features import SiteWindow
from sensegate_models.sensor_trust.windows import HISTORY_WINDOWS, WINDOW_SECONDS, WINDOW_SLOTS

Row = dict[str, object]
STREAMS = 5000


def compare(task: str, seeds: Iterable[Iterable[Case]]) -> Iterator[Row]:
    """One row for each method. The kinds of fault weigh equally."""
    found: dict[str, list[pd.DataFrame]] = {name: [] for name in METHODS}
    for seed, cases in enumerate(seeds):
        for case in cases:
            for name, method in METHODS.items():
                found[name].append(outcomes(case, method(case.table, case.until)).assign(seed=seed))
    for name, parts in found.items():
        windows = pd.concat(parts)
        recalls = windows[windows["faulty"]].groupby(["seed", "kind"], sort=False)["alarm"].mean()
        alarms = windows[~windows["faulty"]].groupby("seed")["alarm"].mean()
        balanced = (recalls.groupby("seed").mean() + 1 - alarms) / 2
        kinds = recalls.groupby("kind", sort=False).mean()
        yield {
            "task": task,
            "method": name,
            "recall": f"{kinds.mean():.1%}",
            "false_alarms": f"{alarms.mean():.1%}",
            "balanced": f"{balanced.mean():.1%} ± {balanced.std(ddof=0):.1%}",
            "recall_by_kind": ", ".join(f"{kind} {share:.0%}" for kind, share in kinds.items()),
        }


def faults(data: Path, seeds: int) -> Iterator[Row]:
    """Synthetic faults, on Intel Lab motes and days that the bundled weights have not seen."""
    both = trust_data.intel(data, "2004-02-28", "2004-03-07")
    plain = both.drop(columns="humidity")

    def cases(table: pd.DataFrame, kinds: Iterable[str], seed: int) -> Iterator[Case]:
        return (trust_cases.nine_kinds(table, kind, seed) for kind in kinds)

    def alone(seed: int) -> Iterator[Case]:
        for case in cases(plain, NINE_KINDS, seed):
            for mote in trust_data.TEST_MOTES:
                yield case._replace(table=case.table[case.table["sensor"] == mote])

    each = range(seeds)
    yield from compare("RWI, sigma 0.1", (cases(plain, ["rwi"], seed) for seed in each))
    yield from compare("nine kinds", (cases(plain, NINE_KINDS, seed) for seed in each))
    yield from compare("with humidity", (cases(both, NINE_KINDS, seed) for seed in each))
    yield from compare("no neighbours", map(alone, each))


def published(data: Path, seeds: int) -> Iterator[Row]:
    """The injected faults of de Bruijn, Nguyen, Bucur and Tei (SENSORNETS 2016)."""
    for name in ("faults_intel", "faults_sensorscope"):
        path = data / "sensors" / f"{name}.csv.gz"
        yield from compare(name, (trust_cases.spliced(path, seed) for seed in range(seeds)))


def sparse(data: Path, seeds: int) -> Iterator[Row]:
    """The published SensorScope faults, at one reading in ten minutes."""
    path = data / "sensors" / "faults_sensorscope.csv.gz"
    cases = (trust_cases.spliced(path, seed) for seed in range(seeds))
    yield from compare(
        "ten minutes", ((trust_cases.thinned(one, 600) for one in each) for each in cases)
    )


def alerts(data: Path, seeds: int) -> Iterator[Row]:
    """How much clean time is under alert, and how many dying sensors raise one. No calibration."""
    intel = trust_data.raw_intel(data)
    windows = _alerted(intel, ["temperature", "humidity"]).query("attribute == 'temperature'")
    clean = windows[windows["start"] < trust_data.seconds("2004-03-18")]
    yield {"task": "Intel temperature, clean time under alert", "result": _share(clean)}
    died = intel[intel["temperature"] > 100].groupby("sensor")["time"].agg(["min", "size"])
    died = died[died["size"] > 100]
    after = windows["start"] >= windows["sensor"].astype(int).map(died["min"])
    caught = windows[after].groupby("sensor")["alerted"].any().sum()
    yield {"task": "Intel dying batteries with an alert", "result": f"{caught} of {len(died)}"}
    keti = trust_data.keti(data).rename(columns={"light": "illuminance"})
    windows = _alerted(keti, ["temperature", "humidity", "co2", "illuminance"])
    healthy = windows[windows["sensor"] != "419"]  # that room's sensor is broken
    for attribute, part in healthy.groupby("attribute"):
        yield {"task": f"KETI {attribute}, clean time under alert", "result": _share(part)}


def cost(data: Path, seeds: int) -> Iterator[Row]:
    """The processor time for each window, and the memory for many streams."""
    rng = np.random.default_rng(0)
    detector = Detector(SiteModel(open_runtime()), 0.01)
    detector.grow(256)
    for row in range(256):
        detector.add_stream(row, StreamKind.SMOOTH, 0, row ^ 1)
    for window in range(HISTORY_WINDOWS):
        slots = (np.sin(window / 2) + rng.normal(0, 0.05, (256, WINDOW_SLOTS))).astype("f4")
        detector.score_and_learn(window, slots, np.zeros(256, bool))
    streams, rows, started = detector.streams, np.arange(256), time.process_time()
    for _ in range(40):
        summary = summarise_in_batches(slots, streams["tail"])
        site, neighbours = SiteWindow(streams, summary, window), streams["profile"]["neighbours"]
        score_streams(detector.model, site, detector.history, rows, neighbours)
    each = (time.process_time() - started) / 40 / 256
    yield {
        "task": "features and inference, 240 readings",
        "result": f"{each * 1e6:.0f} µs a window",
    }

    tracemalloc.start()
    scorer, layout = new_scorer(), layout_of((Field("temperature", None, "degC", None),))
    for hour in range(48):
        scorer.tick(now := hour * 3600.0)
        for sensor, value in enumerate(rng.normal(np.sin(hour / 4), 0.05, STREAMS).tolist()):
            scorer.score(Sample(str(sensor), now, now, "", layout, [value]))
        if hour in (23, 47):
            held = tracemalloc.get_traced_memory()[0] / 1e6
            yield {"task": f"{STREAMS:,} streams, hour {hour + 1}", "result": f"{held:.0f} MB"}
    tracemalloc.stop()
    started = time.process_time()
    scorer.tick(now + WINDOW_SECONDS)
    yield {"task": "closing their window", "result": f"{time.process_time() - started:.2f} s"}


def _alerted(table: pd.DataFrame, attributes: list[str]) -> pd.DataFrame:
    scorer, rows, start = new_scorer(), [], None
    for window in run_scorer(scorer, table, -inf, attributes):
        if window.start != start:
            start, raised = window.start, {(a.device, a.attribute) for a in scorer.open_alerts()}
        stream = window.sensor, attributes[window.field]
        rows.append((*stream, start, stream in raised))
    return pd.DataFrame(rows, columns=["sensor", "attribute", "start", "alerted"])


def _share(windows: pd.DataFrame) -> str:
    return f"{windows['alerted'].mean():.2%}"


PARTS = {part.__name__: part for part in (faults, published, sparse, alerts, sound, glitches, cost)}


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--seeds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON array for each part.")
def main(data: Path, parts: tuple[str, ...], seeds: int, as_json: bool) -> None:
    for part in parts or PARTS:
        rows = list(PARTS[part](data, seeds))
        print_rows(rows, list(rows[0]), as_json, "")


if __name__ == "__main__":
    main()
