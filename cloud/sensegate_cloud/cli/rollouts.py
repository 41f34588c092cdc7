"""The `sensegate rollouts` commands, and `roll_out` for the commands that start a rollout.

A *rollout* sends one change (a privacy policy, field mappings or a model version) to some or all
gateways. It may begin with a trial on a few canary nodes, and is then promoted or aborted.
"""

import time
from datetime import timedelta

import click
import grpc
import orjson

from sensegate_cloud.cli.client import TIMEOUT_SECONDS, with_operator
from sensegate_cloud.cli.printing import (
    Row,
    json_object_option,
    json_option,
    print_object,
    print_rows,
)
from sensegate_common.commands import format_count
from sensegate_common.durations import parse_duration
from sensegate_common.errors import UserError
from sensegate_proto.rollout_subjects import MAPPINGS, POLICY
from sensegate_proto.v1 import operator_pb2 as api
from sensegate_proto.v1.operator_pb2_grpc import RolloutsStub

_STATES = ("applied", "failed", "waiting", "away")
_MAX_NODES_SHOWN = 5
_POLL_SECONDS = 0.25

_id_argument = click.argument(
    "id_", type=click.IntRange(0, 2**31 - 1), default=0, metavar="[ROLLOUT]"
)
wait_option = click.option(
    "--wait",
    type=parse_duration,
    default="30s",
    show_default=True,
    metavar="DURATION",
    help="How long to wait for connected nodes to answer.",
)


@click.group()
def rollouts() -> None:
    """Follow, promote and undo changes of policy, mappings and models.

    `policy set`, `mappings set` and `models use` start them. Without ROLLOUT, the latest is meant.
    """


@rollouts.command("list")
@with_operator
@json_option
def list_rollouts(channel: grpc.Channel, as_json: bool) -> None:
    """List the rollouts, newest first, with the nodes that each still decides."""
    found = RolloutsStub(channel).ListRollouts(api.ListRolloutsRequest(), timeout=TIMEOUT_SECONDS)
    columns = ("id", "subject", "change", "state", "scope", *_STATES, "created")
    print_rows(map(_row, found), columns, as_json, "There has been no rollout yet.")


@rollouts.command()
@_id_argument
@with_operator
@json_object_option
def show(channel: grpc.Channel, id_: int, as_json: bool) -> None:
    """Show a rollout, node by node."""
    found = RolloutsStub(channel).GetRollout(api.RolloutRequest(id=id_), timeout=TIMEOUT_SECONDS)
    row = {**_row(found), "nodes": list(map(progress_row, found.nodes))}
    tables: dict[str, tuple[str, ...]] = {"nodes": ("node", "state", "problem")}
    if found.subject == MAPPINGS:
        row["fields"] = fields = orjson.loads(found.value or "[]")
        tables["fields"] = tuple(dict.fromkeys(key for field in fields for key in field))
    print_object(row, tables, as_json)


@rollouts.command()
@_id_argument
@click.option("--force", is_flag=True, help="Even if its trial has not succeeded.")
@wait_option
@with_operator
def promote(channel: grpc.Channel, id_: int, force: bool, wait: timedelta) -> None:
    """Take a rollout from its first nodes to the rest."""
    request = api.RolloutRequest(id=id_, force=force)
    follow(channel, RolloutsStub(channel).PromoteRollout(request, timeout=TIMEOUT_SECONDS), wait)


@rollouts.command()
@_id_argument
@wait_option
@with_operator
def abort(channel: grpc.Channel, id_: int, wait: timedelta) -> None:
    """End a trial. Its nodes go back to what they had."""
    request = api.RolloutRequest(id=id_)
    follow(channel, RolloutsStub(channel).AbortRollout(request, timeout=TIMEOUT_SECONDS), wait)


@rollouts.command()
@_id_argument
@wait_option
@with_operator
def rollback(channel: grpc.Channel, id_: int, wait: timedelta) -> None:
    """Undo a rollout. Its nodes go back to what they had."""
    request = api.RolloutRequest(id=id_)
    follow(channel, RolloutsStub(channel).RollBack(request, timeout=TIMEOUT_SECONDS), wait)


def roll_out(
    channel: grpc.Channel,
    subject: str,
    value: str,
    chosen: api.Nodes,
    trial: api.Trial | None,
    wait: timedelta,
) -> None:
    """Start a rollout, print its id and follow it, unless it would change nothing."""
    request = api.StartRolloutRequest(subject=subject, value=value, scope=chosen, trial=trial)
    started = RolloutsStub(channel).StartRollout(request, timeout=TIMEOUT_SECONDS)
    if not started.id:
        click.echo("Unchanged: that is asked already. See: sensegate rollouts list", err=True)
        return
    click.echo(started.id)
    follow(channel, started, wait)


def follow(channel: grpc.Channel, status: api.RolloutStatus, wait: timedelta) -> None:
    """Wait for connected nodes, and print a summary. Raises UserError if any node failed."""
    deadline = time.monotonic() + wait.total_seconds()
    while status.counts.get("waiting") and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        request = api.RolloutRequest(id=status.id)
        status = RolloutsStub(channel).GetRollout(request, timeout=TIMEOUT_SECONDS)
    is_undone = status.state in ("aborted", "rolled back")
    words = {"applied": "went back" if is_undone else "applied", "away": "away, to catch up later"}
    summary = ", ".join(
        f"{status.counts[state]:,} {words.get(state, state)}"
        for state in _STATES
        if status.counts.get(state)
    )
    click.echo(
        f"Rollout {status.id} ({status.subject}: {_change(status)}) is {status.state}. "
        + (f"Nodes: {summary}." if summary else "It reaches no node at present."),
        err=True,
    )
    if held := [node.node for node in status.nodes if node.held_policy]:
        click.echo(
            f"A tighter policy from before a restore stays on {format_count(len(held), 'node')}. "
            f"To lift it: sensegate policy clear {' '.join(held[:_MAX_NODES_SHOWN])}",
            err=True,
        )
    if failed := [node for node in status.nodes if node.state == "failed"]:
        for node in failed[:_MAX_NODES_SHOWN]:
            click.echo(f"  {node.node}: {node.problem!r}", err=True)
        undo = "" if is_undone else f" To undo it: sensegate rollouts rollback {status.id}"
        raise UserError(f"{format_count(len(failed), 'node')} kept the last good state.{undo}")
    if status.state == "on trial":
        click.echo(f"For the rest: sensegate rollouts promote {status.id}", err=True)


def progress_row(progress: api.Progress) -> Row:
    """One node's progress in a rollout, as a row to print."""
    return {
        "node": progress.node,
        "subject": progress.subject,
        "rollout": progress.rollout or None,
        "state": progress.state,
        "problem": progress.problem or None,
    }


def _change(status: api.RolloutStatus) -> str:
    if not status.value:
        return "none"
    if status.subject == MAPPINGS:
        return format_count(len(orjson.loads(status.value)), "field")
    return status.value if status.subject == POLICY else f"version {status.value}"


def _row(status: api.RolloutStatus) -> Row:
    scope = filter(None, (",".join(status.scope.names), status.scope.selector))
    return {
        "id": status.id,
        "subject": status.subject,
        "change": _change(status),
        "state": status.state,
        "scope": " and ".join(scope) or "all",
        "first": list(status.first),
        "created": status.created.ToJsonString(),
        **{state: status.counts.get(state, 0) for state in _STATES},
    }
