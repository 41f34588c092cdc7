"""Measure what the fleet's sensor-trust model does to gateways' final verdicts.

Usage: python -m scripts.bench.federation_sensors DATA_FOLDER [--seeds N]

Eleven gateways share the sensors of three sites. They train in masked cohorts on their first four
days. Then half of each one's sensors get a faulty day, and the scorer judges the next three days
with and without the model.
"""

import asyncio
from collections import deque
from collections.abc import Iterator
from math import inf
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scripts.bench import trust_data, trust_faults
from scripts.bench.trust_cases import Case, outcomes
from scripts.bench.trust_data import DAY
from scripts.bench.trust_methods import new_scorer, run_scorer, untrusted_windows

from sensegate_cloud.cli.printing import print_rows
from sensegate_cloud.lab.simulation.simulated_fleet import SimulatedFleet, Timing
from sensegate_cloud.rounds.evaluation import is_promotable
from sensegate_cloud.rounds.federated_run import FederatedRun, RunConfig
from sensegate_cloud.rounds.model_delivery import deliver_models
from sensegate_cloud.selection.registry import create_selector
from sensegate_edge.pipeline.score import Scorer
from sensegate_edge.tasks.sensor_trust import SensorTrustTask
from sensegate_edge.tasks.state import TaskState
from sensegate_models.sensor_trust.windows import WINDOW_SECONDS

TASK = "sensor-trust"
FIRST_SEED = 301  # settings were chosen on lower ones
HISTORY_DAYS, TEST_DAYS = 4, 3
ATTRIBUTES = ("temperature", "humidity")


class Gateway:
    """Some sensors of one site, and a scorer that has seen their first days."""

    def __init__(self, site: str, table: pd.DataFrame) -> None:
        self.site, self._table = site, table
        self._start = (table["time"].min() // WINDOW_SECONDS) * WINDOW_SECONDS + HISTORY_DAYS * DAY
        scorer = new_scorer()
        deque(run_scorer(scorer, table[table["time"] < self._start], self._start, ATTRIBUTES), 0)
        self._saved = scorer.snapshot(), scorer.changed_history() or b""

    def scorer(self) -> Scorer:
        """A new copy of the scorer."""
        scorer = new_scorer()
        scorer.restore(*self._saved)
        return scorer

    def later_days(self, rng: np.random.Generator) -> Case:
        """The test days, with a day-long fault in every second sensor's temperature."""
        days = (self._table["time"] - self._start) // DAY
        table = self._table[days.between(0, TEST_DAYS - 1)].assign(faulty=False, spike=False)
        for sensor in rng.permutation(table["sensor"].unique())[::2]:
            own = self._table[self._table["sensor"] == sensor]
            span = own[days[own.index] == rng.integers(TEST_DAYS)].dropna(subset="temperature")
            if len(span) > 1:
                kind = str(rng.choice(trust_faults.NINE_KINDS))
                changed = trust_faults.day_long(kind, span, own, rng)
                differs = changed != span["temperature"]
                table.loc[span.index, "faulty"] = kind != "spike" or differs
                table.loc[span.index, "spike"] = kind == "spike" and differs
                table.loc[span.index, "temperature"] = changed
        return Case(self.site, table.assign(counted=True), self._start)


def gateways(data: Path) -> list[Gateway]:
    """Each data set's sensors, dealt to several gateways."""
    tables = {
        "Intel Lab": (trust_data.intel(data, "2004-03-08", "2004-03-18"), 2),
        "SensorScope": (trust_data.late_sensorscope(data), 3),
        "KETI": (trust_data.keti(data), 6),
    }
    return [
        Gateway(name, part)
        for name, (table, count) in tables.items()
        for _, part in table.groupby(pd.factorize(table["sensor"], sort=True)[0] % count)
    ]


def judged(scorer: Scorer, case: Case) -> pd.DataFrame:
    """Each window of temperatures, with whether it is faulty and whether it raised an alarm."""
    return outcomes(case, untrusted_windows(run_scorer(scorer, case.table, -inf, ATTRIBUTES)))


async def train(scorers: list[Scorer], seed: int) -> None:
    """Train, and offer the model to every gateway, whether or not a cloud would promote it."""
    rng = np.random.default_rng(seed)
    nodes = {
        f"{index:02}": (SensorTrustTask(TaskState(rng.bytes(32), True), scorer), Timing())
        for index, scorer in enumerate(scorers)
    }
    fleet, config = SimulatedFleet(nodes, rng), RunConfig(TASK, 20, 10, seed)
    run = FederatedRun(config, fleet, create_selector("dqn"))
    await run.start()
    for _ in range(config.rounds):
        await run.run_round()
    model = run.best_model(1)
    model.unless_worse = True
    refusals = await deliver_models(fleet, TASK, dict.fromkeys(nodes, model))
    before, after = run.best.round.before, run.best.round.after
    click.echo(
        f"seed {seed}: {'promoted' if is_promotable(run.best, run.spec) else 'rejected'}; "
        f"held-out false alarms {before.false_alarms} to {after.false_alarms}, misses "
        f"{before.misses} to {after.misses}; {len(refusals)} gateways refuse it"
    )


def compare(fleet: list[Gateway], seed: int) -> Iterator[pd.DataFrame]:
    """The windows of every gateway's test days, alone and with the fleet's model."""
    scorers, rng = [gateway.scorer() for gateway in fleet], np.random.default_rng(seed)
    asyncio.run(train(scorers, seed))
    for gateway, scorer in zip(fleet, scorers, strict=True):
        case = gateway.later_days(rng)
        yield judged(gateway.scorer(), case).assign(model="alone", seed=seed)
        yield judged(scorer, case).assign(model="fleet", seed=seed)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seeds", default=3, show_default=True)
@click.option("--first-seed", default=FIRST_SEED, show_default=True)
def main(data: Path, seeds: int, first_seed: int) -> None:
    fleet = gateways(data)
    windows = pd.concat([part for n in range(seeds) for part in compare(fleet, first_seed + n)])
    rows = [
        {
            "site": site,
            "model": model,
            "false_alarms": f"{part[~part['faulty']]['alarm'].sum()} of {(~part['faulty']).sum()}",
            "caught": f"{part[part['faulty']]['alarm'].sum()} of {part['faulty'].sum()}",
        }
        for (site, model), part in windows.groupby(["kind", "model"])
    ]
    print_rows(rows, list(rows[0]), False, "")


if __name__ == "__main__":
    main()
