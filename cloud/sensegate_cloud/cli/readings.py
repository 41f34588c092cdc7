"""The `sensegate readings` commands, which list, export, delete and forecast readings."""

import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any

import click
import grpc
import orjson

from sensegate_cloud.cli.client import with_operator
from sensegate_cloud.cli.export_formats import WRITERS
from sensegate_cloud.cli.node_options import Command, complete_node, selector_option
from sensegate_cloud.cli.printing import json_option, print_json_array, print_rows
from sensegate_cloud.cli.time_options import parse_time
from sensegate_common.commands import format_count
from sensegate_common.errors import UserError
from sensegate_common.files import private_draft
from sensegate_proto.v1.operator_pb2 import DeleteReadingsRequest, ListReadingsRequest
from sensegate_proto.v1.operator_pb2_grpc import OperatorStub

_COLUMNS = (
    *("time", "node", "building", "floor", "room", "zone", "device"),
    *("attribute", "channel", "value", "unit", "verdict"),
)

_limit_option = click.option(
    "--limit", type=click.IntRange(0, 10**18), metavar="N", help="Only the first N."
)


def _with_filters(command: Command) -> Command:
    options = [
        click.option("--node", shell_complete=complete_node, help="Only from this gateway."),
        selector_option,
        click.option("--attribute", help="Only of this attribute, such as co2."),
        *(
            click.option(f"--{part}", help=f"Only from this {part}.")
            for part in ("device", "building", "floor", "room", "zone")
        ),
        click.option(
            "--since",
            type=parse_time,
            metavar="TIME",
            help="From this time (UTC if bare), or this long ago, such as 7d.",
        ),
        click.option("--until", type=parse_time, metavar="TIME", help="Before this time."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group()
def readings() -> None:
    """Query, export and delete what gateways have released."""


@readings.command("list")
@with_operator
@_with_filters
@_limit_option
@json_option
def list_readings(channel: grpc.Channel, as_json: bool, **filters: Any) -> None:
    """List every reading that matches, in the order in which they were stored."""
    found = _fetch(channel, ListReadingsRequest(**filters))
    if as_json:
        print_json_array(found)
    else:
        print_rows(map(orjson.loads, found), _COLUMNS, as_json, "No readings match.")


@readings.command()
@with_operator
@_with_filters
@_limit_option
@click.option(
    "-o",
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A new file to write.  [default: standard output]",
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(list(WRITERS), case_sensitive=False),
    help="[default: by the ending of --out; csv on standard output]",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def export(
    channel: grpc.Channel, out: Path | None, kind: str | None, force: bool, **filters: Any
) -> None:
    """Write every reading that matches as CSV or Parquet."""
    from tqdm import tqdm

    kind = kind or (out.suffix[1:].lower() if out else "csv")
    if kind not in WRITERS:
        raise click.UsageError("End --out with .csv or .parquet, or give --format.")
    found = _fetch(channel, ListReadingsRequest(**filters))
    if out is None:
        if kind == "parquet" and sys.stdout.isatty():
            raise click.UsageError("Parquet is not text. Give --out FILE.")
        WRITERS[kind](found, sys.stdout.buffer)
        return
    if out.exists() and not (force and out.is_file()):
        raise UserError(f"{out} exists already. Give another --out, or --force to replace a file.")
    if not out.parent.is_dir():
        raise UserError(f"There is no folder {out.parent}. Make it, or give another --out.")
    numbers = count()
    numbered = (reading for reading, _ in zip(found, numbers, strict=False))
    with private_draft(out) as draft, draft.open("wb") as file:
        WRITERS[kind](tqdm(numbered, unit=" readings", leave=False, disable=None), file)
    click.echo(f"Wrote {format_count(next(numbers), 'reading')} to {out}.", err=True)


@readings.command()
@with_operator
@_with_filters
@click.option(
    "--accept-again",
    is_flag=True,
    help="Store such readings if they come again, as from a corrected recording.",
)
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
def delete(channel: grpc.Channel, accept_again: bool, yes: bool, **filters: Any) -> None:
    """Delete for good every reading that matches. A gateway cannot send them again."""
    wanted, stub = ListReadingsRequest(**filters), OperatorStub(channel)
    if not wanted.ListFields():
        raise click.UsageError("Say what to delete, as with --node, --device, --since or --until.")
    if filters["since"] and filters["until"] and filters["until"] <= filters["since"]:
        raise click.UsageError("The span ends before it starts. Check --since and --until.")
    if not yes and (found := stub.GetReadingCount(wanted)).readings:
        what = f"{format_count(found.readings, 'reading')} of {format_count(found.nodes, 'node')}"
        click.confirm(f"Delete {what} for good?", abort=True, err=True)
    elif not (yes or accept_again):
        click.echo("No readings match. See: sensegate readings list", err=True)
        return
    gone = stub.DeleteReadings(DeleteReadingsRequest(matching=wanted, accept_again=accept_again))
    click.echo(f"Deleted {format_count(gone.readings, 'reading')}.", err=True)


@readings.command()
@with_operator
@click.option("--node", shell_complete=complete_node, help="Only from this gateway.")
@selector_option
@click.option("--building", help="Only for this building.")
@click.option("--floor", help="Only for this floor.")
@click.option("--room", help="Only for this room.")
@click.option(
    "--until", type=parse_time, metavar="TIME", help="Use only readings before this time."
)
@json_option
def forecast(channel: grpc.Channel, as_json: bool, **filters: Any) -> None:
    """Predict each place's mean CO2 in the next hour, beside the error of "same as now"."""
    from sensegate_cloud.forecast import HISTORY_HOURS, forecast_places

    now = filters["until"] or datetime.now(UTC)
    recently = max(now, datetime.fromtimestamp(0, UTC)) - timedelta(hours=HISTORY_HOURS)
    for since in (recently, None):  # years of readings are fetched only if the last weeks fail
        filters["since"] = since
        found = _fetch(channel, ListReadingsRequest(attribute="co2", **filters))
        rows = forecast_places(map(orjson.loads, found), now.timestamp())
        if any(row["co2"] is not None for row in rows):
            break
    else:
        if not rows:
            raise UserError(
                "No CO2 readings match. `sensegate readings list` shows what is stored."
            )
        reasons = sorted({row["note"] for row in rows})[-3:]
        raise UserError(f"Too little to forecast. Stored CO2: {'; '.join(reasons)}.")
    columns = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    print_rows(rows, columns, as_json, "")


def _fetch(channel: grpc.Channel, request: ListReadingsRequest) -> Iterator[bytes]:
    for page in OperatorStub(channel).ListReadings(request):
        yield from page.readings
        if page.cut_short:
            click.echo(f"More readings match than --limit {request.limit} shows.", err=True)
