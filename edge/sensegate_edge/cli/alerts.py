"""`sensegate-edge alerts`: lists alerts with the devices that they are about.

An output's privacy policy may hide the device, so that its recipient sees only the alert's handle,
an opaque id. Given a handle, this command shows the device.
"""

from pathlib import Path

import click
import orjson

from sensegate_edge.cli.options import config_option, json_option
from sensegate_edge.config import load_config
from sensegate_edge.core.readings import Place
from sensegate_edge.runtime import control


@click.command()
@click.argument("handle", required=False)
@config_option
@click.option(
    "--last", type=click.IntRange(0), default=100, show_default=True, help="How many changes."
)
@json_option
def alerts(handle: str | None, config_path: Path, last: int, as_json: bool) -> None:
    """List open and recent alerts, or show which device a HANDLE (or its start) is about."""
    rows = control.call(load_config(config_path), "alerts", handle=handle, last=last)
    if as_json:
        click.echo(orjson.dumps(rows))
        return
    if not rows:
        click.echo("There are no alerts.", err=True)
    for row in rows:
        when = f"open since {row['raised']}" if row["open"] else f"cleared {row['cleared']}"
        parts = (*Place._fields, "attribute", "channel")
        about = "".join(f", {part} {row[part]!r}" for part in parts if row[part])
        click.echo(
            f"{row['handle']} {row['rule'] or row['kind']}, {when}: {row['device']!r}{about}"
        )
        click.echo(f"    {row['reason']}")
