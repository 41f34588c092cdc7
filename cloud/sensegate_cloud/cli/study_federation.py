"""sensegate study federation"""

from pathlib import Path
from typing import Any

import click

from sensegate_cloud.cli.emulate import read_table, rounded, table_options
from sensegate_cloud.cli.printing import json_option, print_rows


@click.command()
@table_options
@click.option("--repeats", type=click.IntRange(1, 100), default=1, show_default=True, help="Seeds.")
@click.option("--method", "methods", multiple=True, help="Run only this one. Can be repeated.")
@click.option(
    "--jobs", type=click.IntRange(1, 256), default=1, show_default=True, help="Processes."
)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="For CSV and plots.")
@json_option
def federation(
    file: Path,
    label: str,
    drop: tuple[str, ...],
    benign: tuple[str, ...],
    repeats: int,
    methods: tuple[str, ...],
    jobs: int,
    out: Path | None,
    as_json: bool,
    **setup: Any,
) -> None:
    """Set FedEM and its selectors beside FEDQ-Trust's baselines, on the flows in FILE."""
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
    from multiprocessing import get_context

    from sensegate_cloud.emulation.table import Setup
    from sensegate_cloud.studies import federation as study
    from sensegate_cloud.studies.report import Report

    chosen = study.methods_named(methods)
    report = Report(out) if out else None
    table = read_table(file, label, drop, benign)
    executor = (
        ProcessPoolExecutor(jobs, get_context("spawn")) if jobs > 1 else ThreadPoolExecutor(1)
    )
    try:
        trials = study.compare(table, Setup(**setup), chosen, repeats, executor)
    finally:
        executor.shutdown(cancel_futures=True)
    rows = study.summary(trials)
    if report:
        study.write(report, trials, setup["target"])
    print_rows(map(rounded, rows), list(rows[0]), as_json, "")
