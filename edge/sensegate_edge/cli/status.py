from pathlib import Path

import click
import orjson

from sensegate_edge.cli.options import config_option, json_option
from sensegate_edge.config import load_config
from sensegate_edge.store.report import read_status


@click.command()
@config_option
@json_option
def status(config_path: Path, as_json: bool) -> None:
    """Show what has come in, and what has become of it."""
    config = load_config(config_path)
    report = read_status(config.state_dir)
    journal, cap = report["journal"], config.journal
    fit = cap.max_megabytes * 1e6 / (journal["bytes_an_hour"] or 1)
    journal["hours_that_fit"] = journal["bytes_an_hour"] and round(min(fit, cap.max_days * 24), 1)
    if as_json:
        click.echo(orjson.dumps(report))
        return
    click.echo(
        "{messages:,} messages, {readings:,} readings, {rejected:,} set aside".format(**report)
    )
    click.echo(f"journal: {journal['bytes'] / 1e6:,.1f} of {cap.max_megabytes:,g} MB")
    if journal["hours_that_fit"] is not None:
        click.echo(f"  At this rate it holds an outage of {journal['hours_that_fit']:,g} hours.")
    if journal["salvages"]:
        click.echo(f"  It has been damaged and mended {journal['salvages']} times. Check the disk.")
    for output in report["outputs"]:
        click.echo(
            "output {name} ({destination}, privacy {privacy}): {released:,} released, "
            "{withheld:,} withheld, {late:,} late; {backlog:,} messages waiting, "
            "{dropped:,} dropped".format(**output)
        )
        if output.get("tightened"):
            click.echo(f"  The recipient has asked for at most {output['tightened']}.")
        if output["releases_nothing"]:
            why = output.get("starved") or "`sensegate-edge check` says why."
            click.echo(f"  It releases nothing. {why}")
    for task, version in report["models"].items():
        click.echo(f"task {task}: model {version}")
