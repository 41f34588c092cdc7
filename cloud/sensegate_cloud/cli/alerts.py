"""The `sensegate alerts` commands, which list, acknowledge, silence and close the fleet's alerts.

An alert's handle is an opaque id. Its start is enough, if no other handle begins alike.
"""

from functools import wraps
from typing import Any

import click
import grpc
import orjson

from sensegate_cloud.cli.client import TIMEOUT_SECONDS, with_operator
from sensegate_cloud.cli.node_options import (
    Command,
    complete_node,
    selector_option,
    with_nodes,
)
from sensegate_cloud.cli.printing import json_option, print_rows
from sensegate_common.alerts.notifier import MAX_SEND_SECONDS
from sensegate_common.alerts.silences import parse_silence
from sensegate_common.commands import format_count
from sensegate_common.errors import UserError
from sensegate_proto.v1 import operator_pb2 as api
from sensegate_proto.v1.operator_pb2_grpc import OperatorStub

_COLUMNS = (
    *("time", "node", "state", "kind", "rule", "floor", "room", "device", "attribute", "handle"),
    *("acknowledged_by", "silenced_until"),
)
_SHOWN_IF_SET = ("rule", "acknowledged_by", "silenced_until")


@click.group()
def alerts() -> None:
    """See, acknowledge, silence and close the alerts of sensors, rules and gateways."""


@alerts.command("list")
@click.option("--all", "with_cleared", is_flag=True, help="Include those that have cleared.")
@click.option("--limit", type=click.IntRange(1, 10_000), default=1000, show_default=True)
@json_option
@with_operator
@with_nodes
def list_alerts(
    channel: grpc.Channel, chosen: api.Nodes, with_cleared: bool, limit: int, as_json: bool
) -> None:
    """List open alerts, newest first.

    Where a policy hides the device, its gateway can name it: sensegate-edge alerts HANDLE
    """
    request = api.ListAlertsRequest(with_cleared=with_cleared, limit=limit, nodes=chosen)
    reply = OperatorStub(channel).ListAlerts(request, timeout=TIMEOUT_SECONDS)
    rows = list(map(orjson.loads, reply.alerts))
    unused = [key for key in _SHOWN_IF_SET if not any(row.get(key) for row in rows)]
    print_rows(rows, [key for key in _COLUMNS if key not in unused], as_json, "No alerts.")
    if len(reply.alerts) == limit:
        click.echo(f"These are the newest {limit:,}. Raise --limit to see more.", err=True)
    if reply.silences:
        count, end = format_count(reply.silences, "silence"), reply.silenced_until.ToJsonString()
        click.echo(f"{count} in force, until {end} at the latest.", err=True)


def _with_alerts(command: Command) -> Command:
    """Decorator that adds the arguments that choose alerts, and passes them as `wanted`."""

    @click.argument("handles", nargs=-1, metavar="[HANDLE]...")
    @click.option("--all", "every", is_flag=True, help="Every alert, in place of handles.")
    @click.option(
        "--node",
        "names",
        multiple=True,
        metavar="NODE",
        shell_complete=complete_node,
        help="Only alerts of this node. May be repeated.",
    )
    @selector_option
    @wraps(command)
    def wrapper(
        *given: Any,
        handles: tuple[str, ...],
        every: bool,
        names: tuple[str, ...],
        selector: str,
        **options: Any,
    ) -> None:
        if bool(handles) == every:
            raise click.UsageError("Give some handles from `sensegate alerts list`, or else --all.")
        nodes = api.Nodes(names=names, selector=selector)
        command(*given, wanted=api.Alerts(handles=handles, all=every, nodes=nodes), **options)

    return wrapper


@alerts.command()
@with_operator
@_with_alerts
def ack(channel: grpc.Channel, wanted: api.Alerts) -> None:
    """Acknowledge open alerts, to show that you are dealing with them. They stay open."""
    reply = OperatorStub(channel).AcknowledgeAlerts(wanted, timeout=TIMEOUT_SECONDS)
    click.echo(f"Acknowledged {format_count(reply.count, 'alert')}.", err=True)


@alerts.command()
@with_operator
@_with_alerts
def close(channel: grpc.Channel, wanted: api.Alerts) -> None:
    """Close open alerts. One is raised again only if its cause ends and comes back."""
    reply = OperatorStub(channel).CloseAlerts(wanted, timeout=TIMEOUT_SECONDS)
    click.echo(f"Closed {format_count(reply.count, 'alert')}.", err=True)


@alerts.command()
@with_operator
@_with_alerts
@click.option(
    "--for", "seconds", type=parse_silence, required=True, metavar="DURATION", help="Such as 2h."
)
def silence(channel: grpc.Channel, wanted: api.Alerts, seconds: float) -> None:
    """Pass on no new alerts like these for a time. Those that are open at its end go then."""
    request = api.SilenceAlertsRequest(alerts=wanted)
    request.duration.FromMilliseconds(max(round(seconds * 1000), 1))
    reply = OperatorStub(channel).SilenceAlerts(request, timeout=TIMEOUT_SECONDS)
    click.echo(f"Began {format_count(reply.count, 'silence')}.", err=True)


@alerts.command()
@with_operator
@_with_alerts
def unsilence(channel: grpc.Channel, wanted: api.Alerts) -> None:
    """End silences now."""
    request = api.SilenceAlertsRequest(alerts=wanted)
    reply = OperatorStub(channel).SilenceAlerts(request, timeout=TIMEOUT_SECONDS)
    click.echo(f"Ended {format_count(reply.count, 'silence')}.", err=True)


@alerts.command("test")
@with_operator
def send_test(channel: grpc.Channel) -> None:
    """Have the cloud send a test message to each destination of `serve --alerts-to`."""
    timeout = MAX_SEND_SECONDS + TIMEOUT_SECONDS
    reply = OperatorStub(channel).TestAlerts(api.TestAlertsRequest(), timeout=timeout)
    for one in reply.destinations:
        if not one.problem:
            click.echo(f"{one.name} has taken the test message.", err=True)
    if problems := [f"{one.name}: {one.problem}" for one in reply.destinations if one.problem]:
        raise UserError("\n".join(problems))
