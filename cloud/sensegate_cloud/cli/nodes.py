"""The `sensegate nodes` commands, which list, label, revoke and retire gateways."""

import time
from datetime import timedelta

import click
import grpc
import orjson

from sensegate_cloud.cli.client import TIMEOUT_SECONDS, with_operator
from sensegate_cloud.cli.node_options import (
    complete_node,
    read_labels,
    require_nodes_or_all,
    selector_option,
    with_nodes,
)
from sensegate_cloud.cli.printing import (
    Row,
    json_object_option,
    json_option,
    print_object,
    print_rows,
)
from sensegate_cloud.cli.rollouts import progress_row
from sensegate_common.commands import format_count
from sensegate_common.durations import parse_duration
from sensegate_common.errors import UserError
from sensegate_proto.v1 import operator_pb2 as api
from sensegate_proto.v1.operator_pb2_grpc import OperatorStub

_COLUMNS = (
    "name",
    "connected",
    "last_seen",
    "version",
    "policy",
    "readings_stored",
    "labels",
    "problem",
)


@click.group()
def nodes() -> None:
    """See, label and retire the fleet's gateways."""


@nodes.command("list")
@with_operator
@with_nodes
@click.option("--all", "with_retired", is_flag=True, help="Include those that are retired.")
@json_option
def list_nodes(channel: grpc.Channel, chosen: api.Nodes, with_retired: bool, as_json: bool) -> None:
    """List the enrolled gateways."""
    request = api.ListNodesRequest(nodes=chosen, with_retired=with_retired)
    reply = OperatorStub(channel).ListNodes(request, timeout=TIMEOUT_SECONDS)
    first_step = "No nodes yet. Begin with: sensegate tokens create"
    empty = "No node matches." if chosen.selector else first_step
    print_rows(map(_row, reply.nodes), _COLUMNS, as_json, empty)
    for node in () if as_json else reply.nodes:
        for task, status in sorted(node.training.items()):
            if not node.revoked and ("does not train" in status or "no cohort" in status):
                click.echo(f"{node.name}, {task!r}: {status!r}", err=True)


@nodes.command()
@click.argument("name", shell_complete=complete_node)
@with_operator
@json_object_option
def show(channel: grpc.Channel, name: str, as_json: bool) -> None:
    """Show a gateway, with its rollouts and open alerts."""
    stub = OperatorStub(channel)
    node = stub.GetNode(api.GetNodeRequest(name=name), timeout=TIMEOUT_SECONDS)
    request = api.ListAlertsRequest(nodes=api.Nodes(names=[name]), limit=1000)
    alerts = stub.ListAlerts(request, timeout=TIMEOUT_SECONDS).alerts
    tables = {
        "rollouts": ("subject", "rollout", "state", "problem"),
        "alerts": ("time", "kind", "rule", "room", "device", "attribute", "handle"),
    }
    more = {
        "rollouts": list(map(progress_row, node.rollouts)),
        "alerts": list(map(orjson.loads, alerts)),
    }
    print_object({**_row(node), **more}, tables, as_json)


@nodes.command()
@with_operator
@with_nodes
@click.option("--timeout", type=parse_duration, default="2m", show_default=True, metavar="DURATION")
def wait(channel: grpc.Channel, chosen: api.Nodes, timeout: timedelta) -> None:
    """Wait until gateways are connected: all of them, unless some are chosen."""
    deadline = time.monotonic() + timeout.total_seconds()
    request = api.ListNodesRequest(nodes=chosen)
    while True:
        reply = OperatorStub(channel).ListNodes(request, timeout=TIMEOUT_SECONDS)
        expected = [node for node in reply.nodes if chosen.names or not node.revoked]
        away = [node.name for node in expected if not node.connected]
        if expected and not away:
            return
        if time.monotonic() > deadline:
            cause = f"Not connected: {', '.join(away[:10])}" if away else "No node matches"
            raise UserError(f"{cause}. See: sensegate nodes list")
        time.sleep(0.5)


@nodes.command()
@click.argument(
    "words", nargs=-1, metavar="[NODE]... KEY=VALUE... [KEY-]...", shell_complete=complete_node
)
@selector_option
@click.option("--all", "every_node", is_flag=True, help="Every enrolled node.")
@with_operator
def label(channel: grpc.Channel, words: tuple[str, ...], selector: str, every_node: bool) -> None:
    """Set labels with KEY=VALUE, and remove them with KEY-.

    A node follows the rollouts that its new labels match, and leaves those that they do not.
    """
    put = read_labels(word for word in words if "=" in word)
    plain = [word for word in words if "=" not in word]
    remove = [word[:-1] for word in plain if word.endswith("-")]
    names = [word for word in plain if not word.endswith("-")]
    chosen = api.Nodes(names=names, selector=selector)
    require_nodes_or_all(chosen, every_node)
    if not (put or remove):
        raise click.UsageError("Give a label to set, as KEY=VALUE, or to remove, as KEY-.")
    request = api.LabelNodesRequest(nodes=chosen, put=put, remove=remove)
    reply = OperatorStub(channel).LabelNodes(request, timeout=TIMEOUT_SECONDS)
    click.echo(f"Labelled {format_count(len(reply.names), 'node')}.", err=True)


_yes_option = click.option("--yes", is_flag=True, help="With -l, do not ask first.")


@nodes.command()
@with_operator
@with_nodes
@_yes_option
def revoke(channel: grpc.Channel, chosen: api.Nodes, yes: bool) -> None:
    """Shut gateways out at once, as when one is stolen. Their alerts clear. They stay listed."""
    stub = OperatorStub(channel)
    reply = stub.RevokeNodes(_confirmed(stub, chosen, "Revoke", yes), timeout=TIMEOUT_SECONDS)
    name = reply.names[0] if len(reply.names) == 1 else "NAME"
    click.echo(
        f"Revoked {format_count(len(reply.names), 'node')}. To let one back in: "
        f"sensegate tokens create --name {name}",
        err=True,
    )


@nodes.command()
@with_operator
@with_nodes
@_yes_option
def retire(channel: grpc.Channel, chosen: api.Nodes, yes: bool) -> None:
    """Shut gateways out, clear their alerts and drop them from lists. Their readings stay."""
    stub = OperatorStub(channel)
    reply = stub.RetireNodes(_confirmed(stub, chosen, "Retire", yes), timeout=TIMEOUT_SECONDS)
    click.echo(f"Retired {format_count(len(reply.names), 'node')}. The readings stay.", err=True)


def _confirmed(stub: OperatorStub, chosen: api.Nodes, verb: str, yes: bool) -> api.Nodes:
    """Show a selector's matches and ask first, because undoing it takes a visit to each gateway."""
    if yes or not chosen.selector:
        return chosen
    reply = stub.ListNodes(api.ListNodesRequest(nodes=chosen), timeout=TIMEOUT_SECONDS)
    if not (names := [node.name for node in reply.nodes]):
        return chosen
    click.echo(" ".join(names), err=True)
    click.confirm(f"{verb} {format_count(len(names), 'node')}?", abort=True, err=True)
    return api.Nodes(names=names)


def _row(node: api.NodeStatus) -> Row:
    shut_out = "retired" if node.retired else "revoked" if node.revoked else None
    return {
        "name": node.name,
        "labels": dict(sorted(node.labels.items())),
        "connected": node.connected,
        "revoked": node.revoked,
        "retired": node.retired,
        "enrolled": node.enrolled.ToJsonString(),
        "last_seen": node.last_seen.ToJsonString() if node.HasField("last_seen") else None,
        "version": node.version or None,
        "machine": node.machine or None,
        "policy": node.policy or None,
        "own_policy": node.own_policy or None,
        "asked_policy": node.asked_policy or None,
        "held_policy": node.held_policy or None,
        "problem": shut_out or node.problem or None,
        "tasks": list(node.tasks),
        "training": dict(sorted(node.training.items())),
        "readings_stored": node.readings_stored,
    }
