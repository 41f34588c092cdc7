"""sensegate readings"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import click
import grpc
import orjson

from sensegate_cloud.cli.client import with_operator
from sensegate_cloud.cli.printing import json_option, print_json_array, print_rows
from sensegate_models.errors import UserError
from sensegate_proto.v1.operator_pb2 import ListReadingsRequest
from sensegate_proto.v1.operator_pb2_grpc import OperatorStub

_COLUMNS = (
    *("time", "node", "building", "floor", "room", "zone", "device"),
    *("attribute", "channel", "value", "unit", "verdict"),
)


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not a time such as 2026-01-31 or 2026-01-31T09:00:00+01:00."
        ) from None


@click.group()
def readings() -> None:
    """Query what gateways have released."""


@readings.command("list")
@with_operator
@click.option("--node", help="Only from this gateway.")
@click.option("--device", help="Only from this device.")
@click.option("--attribute", help="Only of this attribute, such as co2.")
@click.option("--building", help="Only from this building.")
@click.option("--floor", help="Only from this floor.")
@click.option("--room", help="Only from this room.")
@click.option("--zone", help="Only from this zone.")
@click.option("--since", type=_moment, metavar="TIME", help="At or after this time (UTC if bare).")
@click.option("--until", type=_moment, metavar="TIME", help="Before this time (UTC if bare).")
@click.option("--limit", type=click.IntRange(0, 10**18), metavar="N", help="Only the first N.")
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
@click.option("--node", help="Only from this gateway.")
@click.option("--building", help="Only for this building.")
@click.option("--floor", help="Only for this floor.")
@click.option("--room", help="Only for this room.")
@click.option("--until", type=_moment, metavar="TIME", help="Use only readings before this time.")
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
