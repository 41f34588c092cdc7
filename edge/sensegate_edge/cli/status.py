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
    report = read_status(load_config(config_path).state_dir)
    if as_json:
        click.echo(orjson.dumps(report))
        return
    click.echo(
        "{messages:,} messages, {readings:,} readings, {rejected:,} set aside".format(**report)
    )
    for output in report["outputs"]:
        click.echo(
            "output {name} ({destination}, privacy {privacy}): {released:,} released, "
            "{withheld:,} withheld, {late:,} late; {backlog:,} messages waiting, "
            "{dropped:,} dropped by the journal's cap".format(**output)
        )
        if output.get("tightened"):
            click.echo(f"  The recipient has asked for at most {output['tightened']}.")
        if output["releases_nothing"]:
            why = output.get("starved") or "`sensegate-edge check` says why."
            click.echo(f"  It releases nothing. {why}")
    for task, version in report["models"].items():
        click.echo(f"task {task}: model {version}")
