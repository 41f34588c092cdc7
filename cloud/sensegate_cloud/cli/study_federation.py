"""The `sensegate study federation` command, which compares methods of federated learning.

It trains each method on the user's table of labelled network flows. The code that does so is
imported inside the command, so that `--help` stays quick.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from sensegate_cloud.cli.dask_cluster import dask_client, dask_option
from sensegate_cloud.cli.emulate import read_table, rounded, table_options
from sensegate_cloud.cli.printing import json_option, print_rows


@click.command()
@table_options
@click.option("--repeats", type=click.IntRange(1, 100), default=1, show_default=True, help="Seeds.")
@click.option("--method", "methods", multiple=True, help="Run only this one. Can be repeated.")
@click.option(
    "--jobs", type=click.IntRange(1, 256), default=1, show_default=True, help="Processes."
)
@dask_option
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="For CSV and plots.")
@json_option
def federation(
    file: Path,
    label: str,
    drop: tuple[str, ...],
    benign: tuple[str, ...],
    keep_duplicates: bool,
    repeats: int,
    methods: tuple[str, ...],
    jobs: int,
    cluster: int | str | None,
    out: Path | None,
    as_json: bool,
    **config: Any,
) -> None:
    """Set FedEM and its selectors beside FEDQ-Trust's baselines, on the flows in FILE."""
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
    from multiprocessing import get_context

    from sensegate_cloud.lab.simulation.table_emulation import EmulationConfig
    from sensegate_cloud.lab.studies import federation as study
    from sensegate_cloud.lab.studies.report import Report

    if cluster and jobs > 1:
        raise click.UsageError("Give --jobs or --dask, and not both.")
    chosen = study.resolve_methods(methods)
    report = Report(out) if out else None
    table = read_table(file, label, drop, benign, keep_duplicates)
    with dask_client(cluster) as dask, ExitStack() as stack:
        if dask:  # workers get the table once, and each trial gets only a reference to it
            (table,), executor = dask.scatter([table], hash=False), dask.get_executor()
        else:
            spawn = get_context("spawn")
            executor = ProcessPoolExecutor(jobs, spawn) if jobs > 1 else ThreadPoolExecutor(1)
            stack.callback(executor.shutdown, cancel_futures=True)
        trials = study.compare(table, EmulationConfig(**config), chosen, repeats, executor)
    rows = study.summary(trials)
    if report:
        study.write_report(report, trials, config["target"])
    print_rows(map(rounded, rows), list(rows[0]), as_json, "")
