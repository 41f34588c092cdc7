"""Measure federated training on a flow table, with default settings and 100 nodes.

It prints each seed's accuracy, or with --race, what each selector needs to reach 97%.
"""

import asyncio
from pathlib import Path
from typing import Literal

import click
import numpy as np

from sensegate_cloud.lab.simulation.table_emulation import Emulation, EmulationConfig
from sensegate_cloud.lab.simulation.table_loading import (
    LabelledTable,
    load_table,
    without_duplicates,
)
from sensegate_cloud.lab.simulation.table_nodes import Fault
from sensegate_cloud.selection.registry import create_selector
from sensegate_cloud.selection.sampling_rules import RULES, RuleSelector
from sensegate_cloud.selection.selector import Selector

FIRST_SEED = 301  # settings were chosen on lower ones


def print_accuracy(
    table: LabelledTable, configs: list[EmulationConfig], faults: tuple[Fault, ...]
) -> None:
    """Print each seed's figures, and the accuracy that sound nodes lose to each kind of fault."""
    for config in configs:
        clean = Emulation(table, config, create_selector("dqn"))
        figures = clean.run().figures()
        honest = clean.test_delivered(~clean.is_fault_candidate).accuracy or 0
        for fault in faults:
            faulty = Emulation(table, config._replace(fault=fault), create_selector("dqn")).run()
            figures[f"points lost to {fault}"] = 100 * (honest - (faulty.confusion.accuracy or 0))
        click.echo(
            f"seed {config.seed}: " + ", ".join(f"{k} {v or 0:.4g}" for k, v in figures.items())
        )


async def cost_to_target(
    table: LabelledTable, selector: Selector, config: EmulationConfig
) -> tuple[float, ...]:
    """Rounds, seconds and bytes to the target or else to the last round, and whether it is met."""
    emulation = Emulation(table, config._replace(fleet="uneven"), selector)
    await emulation.start()
    for _ in range(config.rounds):
        point = await emulation.run_round()
        if (point.confusion.accuracy or 0) >= config.target:
            return *point[:3], True
    return *point[:3], False


@click.command(help=__doc__)
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.option("--drop", default="", help="Columns to leave out, with commas between.")
@click.option("--updates", type=click.Choice(["masked", "plain"]), default="masked")
@click.option("--seeds", default=5, show_default=True)
@click.option(
    "--fault", "faults", multiple=True, type=click.Choice(["mislabel", "scale", "reverse"])
)
@click.option(
    "--race", "selectors", multiple=True, help="A selector, or `rules` for each fixed rule."
)
def main(
    file: Path,
    drop: str,
    updates: Literal["masked", "plain"],
    seeds: int,
    faults: tuple[Fault, ...],
    selectors: tuple[str, ...],
) -> None:
    table = without_duplicates(load_table(file, "label", list(filter(None, drop.split(",")))))
    chosen = [EmulationConfig(seed=FIRST_SEED + n, updates=updates) for n in range(seeds)]
    if not selectors:
        print_accuracy(table, chosen, faults)
    for name in (
        one for selector in selectors for one in (RULES if selector == "rules" else [selector])
    ):
        make = RuleSelector if name in RULES else create_selector
        costs = np.array([asyncio.run(cost_to_target(table, make(name), one)) for one in chosen])
        rounds, seconds, sent, reached = costs.mean(axis=0)
        click.echo(
            f"{name}: {rounds:.1f} rounds, {seconds:.1f} s, {sent / 1e6:.1f} MB; {reached:.0%} of "
            f"the seeds reach the target; seconds by seed: {costs[:, 1].round().tolist()}"
        )


if __name__ == "__main__":
    main()
