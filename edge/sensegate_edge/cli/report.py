"""`sensegate-edge report`: lists the sensors that need a visit."""

from pathlib import Path

import click

from sensegate_edge.cli.options import config_option
from sensegate_edge.cli.tables import print_rows, with_format
from sensegate_edge.config import load_config
from sensegate_edge.core.readings import Place
from sensegate_edge.pipeline.score.evidence import describe_finding
from sensegate_edge.runtime.visits import list_visits

_COLUMNS = (
    *Place._fields,
    *("device", "attribute", "channel", "problem", "reason", "since", "evidence"),
)


@click.command()
@config_option
@with_format
def report(config_path: Path, style: str) -> None:
    """List the sensors that are distrusted, silent, low on battery or need calibration."""
    rows = list_visits(load_config(config_path))
    if not rows:
        click.echo("No sensor needs a visit.", err=True)
    if style != "json":
        for row in rows:
            row["evidence"] = describe_finding(row["evidence"][-1]) if row["evidence"] else None
    print_rows(rows, _COLUMNS, style)
