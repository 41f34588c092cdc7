"""Compare FedEM's mixture with one network of the same total size, on sites that differ.

Usage: python -m scripts.bench.federation_sites DATA_FOLDER [CASE]... [--seeds N]

Both have the label prior, masked updates and the same rows. With no case named, all are run.
"""

from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray
from scripts.bench import federation_sensors
from scripts.bench.federation import FIRST_SEED
from sklearn.cluster import KMeans

from sensegate_cloud.lab.simulation.table_emulation import Emulation, EmulationConfig
from sensegate_cloud.lab.simulation.table_loading import (
    LabelledTable,
    load_table,
    without_duplicates,
)
from sensegate_cloud.lab.simulation.table_nodes import Rows
from sensegate_cloud.rounds.initial_model import Hyperparameters
from sensegate_cloud.selection.registry import create_selector
from sensegate_models.federation.frames import Frame
from sensegate_models.federation.mixture import COMPONENTS, HIDDEN_UNITS

Sites = tuple[LabelledTable, NDArray[np.int64]]  # a table, and the kind of site of each row

MODELS = {
    "mixture": Hyperparameters(),
    "one network": Hyperparameters(components=1, hidden_units=COMPONENTS * HIDDEN_UNITS),
}
ROUNDS, NODE_ROWS, MAX_SITE_ROWS = 40, 750, 6000


def unsw_by_service(data: Path) -> Sites:
    """A site sees one service, so that column says nothing on it and is left out."""
    path = data / "traffic" / "unsw_nb15_82k.csv.gz"
    frame, labels, _ = without_duplicates(load_table(path, "label", ["id", "attack_cat"]))
    services = np.unique(frame.with_columns(["service"]).hashes[0], return_inverse=True)[1]
    others = frame.with_columns([name for name in frame.names if name != "service"])
    return deduplicated_sites(LabelledTable(others, labels), services)


def unsw_two_policies(data: Path) -> Sites:
    """Made up: half of the sites also forbid the fifth of the flows that send the most."""
    (frame, labels, _), _ = unsw_by_service(data)
    sent, forbidden = frame.with_columns(["sbytes"]).logs[0], np.zeros(len(labels), bool)
    kinds = np.random.default_rng(0).integers(2, size=len(labels))
    forbidden[kinds == 1] = sent[kinds == 1] > np.quantile(sent, 0.8)
    return LabelledTable(frame, labels | forbidden), kinds


def nbaiot_by_kind(data: Path) -> Sites:
    """The sample names no device or attack, so a site gets one k-means cluster of each label."""
    path = data / "traffic" / "nbaiot_9dev_sample.csv.gz"
    table = without_duplicates(load_table(path, "label", ["shard"]))
    logs, kinds = np.nan_to_num(table.frame.logs.T), np.zeros(len(table.labels), np.int64)
    for rows in (table.labels, ~table.labels):
        kinds[rows] = KMeans(4, n_init=1, random_state=0).fit_predict(logs[rows])
    return table, kinds


def sensor_sites(data: Path) -> Sites:
    """The sensor-trust examples of Intel Lab, SensorScope and KETI, learned from random weights."""
    features, labels, kinds = [], [], []
    for index, gateway in enumerate(federation_sensors.gateways(data)):
        rows, faulty, _ = gateway.scorer().training_rows()
        features.append(rows)
        labels.append(faulty > 0)
        kinds.append(np.full(len(rows), index))
    columns = np.vstack(features).T
    names = tuple(f"feature {number}" for number in range(len(columns)))
    frame = Frame(names, columns, np.zeros(columns.shape, np.uint32))
    return deduplicated_sites(LabelledTable(frame, np.concatenate(labels)), np.concatenate(kinds))


def deduplicated_sites(table: LabelledTable, kinds: NDArray[np.int64]) -> Sites:
    """Keep the first of the rows that are equal."""
    cells = np.vstack([np.nan_to_num(table.frame.logs), table.frame.hashes]).T
    rows = np.sort(np.unique(cells, axis=0, return_index=True)[1])
    return LabelledTable(table.frame.select(rows), table.labels[rows]), kinds[rows]


CASES: dict[str, Callable[[Path], Sites]] = {
    "unsw": unsw_by_service,
    "nbaiot": nbaiot_by_kind,
    "sensors": sensor_sites,
    "policies": unsw_two_policies,
}


def partition_by_kind(kinds: NDArray[np.int64], seed: int) -> list[tuple[Rows, Rows]]:
    """Training and test rows of nodes that each hold one kind. Rare kinds are left out."""
    rng, parts = np.random.default_rng(seed), []
    for kind in np.unique(kinds):
        rows = rng.permutation(np.flatnonzero(kinds == kind))[:MAX_SITE_ROWS]
        if count := round(len(rows) / NODE_ROWS):
            parts += np.array_split(rows, count)
    return [(rows[len(rows) // 5 :], rows[: len(rows) // 5]) for rows in parts]


def errors(sites: Sites, hyperparameters: Hyperparameters, seed: int) -> tuple[int, int]:
    """The delivered model's errors, and the number of test rows."""
    table, kinds = sites
    partitions = partition_by_kind(kinds, seed)
    config = EmulationConfig(
        len(partitions), rounds=ROUNDS, seed=seed, hyperparameters=hyperparameters
    )
    confusion = (
        Emulation(table, config, create_selector("random"), None, partitions).run().confusion
    )
    return confusion.errors, sum(confusion)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--seeds", default=3, show_default=True)
@click.option("--first-seed", default=FIRST_SEED, show_default=True)
def main(data: Path, cases: tuple[str, ...], seeds: int, first_seed: int) -> None:
    for case in cases or CASES:
        sites = CASES[case](data)
        for name, hyperparameters in MODELS.items():
            wrong, rows = zip(
                *(errors(sites, hyperparameters, first_seed + n) for n in range(seeds)), strict=True
            )
            click.echo(f"{case}, {name}: {sum(wrong)} errors {wrong} in {sum(rows):,} test rows")


if __name__ == "__main__":
    main()
