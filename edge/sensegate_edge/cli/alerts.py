"""`sensegate-edge alerts`: lists alerts with the devices that they are about.

An output's privacy policy may hide the device, so that its recipient sees only the alert's handle,
an opaque id. Given a handle, this command shows the device. For a distrusted stream it shows the
latest evidence, or with a handle all that is kept.
"""

from pathlib import Path
from typing import Any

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
    """List open and recent alerts, or show the device and evidence for a HANDLE (or its start)."""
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
        for finding in row["evidence"] if handle else row["evidence"][-1:]:
            click.echo(f"    {_describe(finding)}")


def _describe(finding: dict[str, Any]) -> str:
    """One line: what a stream showed, what was expected, and what its neighbours showed."""
    low, high, unit = finding["low"], finding["high"], finding["unit"]
    shown = _number(finding["value"]) + (f" {unit}" if unit else "")
    parts = [f"{finding['measure']} {shown}"]
    if low is not None and high is not None:
        parts.append(f"expected {_number(low)} to {_number(high)}")
    elif low is not None:
        parts.append(f"expected at least {_number(low)}")
    elif high is not None:
        parts.append(f"expected at most {_number(high)}")
    if others := [f"{one['device']!r} {_number(one['value'])}" for one in finding["neighbours"]]:
        parts.append(f"neighbours {', '.join(others)}")
    return f"{finding['time']} {finding['reason']}: {'; '.join(parts)}"


def _number(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.10g}"
