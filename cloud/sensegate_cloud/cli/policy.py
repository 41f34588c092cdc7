"""sensegate policy"""

import click
import grpc

from sensegate_cloud.cli.client import TIMEOUT_SECONDS, with_operator
from sensegate_cloud.cli.printing import json_option, print_rows
from sensegate_proto.v1 import operator_pb2 as api
from sensegate_proto.v1.operator_pb2_grpc import OperatorStub

_nodes_argument = click.argument("nodes", nargs=-1, metavar="[NODE]...")
_all_option = click.option("--all", "every_node", is_flag=True, help="Every enrolled node.")


@click.group()
def policy() -> None:
    """Ask gateways to send this cloud less. Only a gateway's own file can allow more."""


@policy.command("set")
@click.argument("privacy")
@_nodes_argument
@_all_option
@with_operator
def set_policy(channel: grpc.Channel, privacy: str, nodes: tuple[str], every_node: bool) -> None:
    """Hold nodes to at most PRIVACY, four SITA digits such as 2124."""
    _change(channel, privacy, nodes, every_node)


@policy.command()
@_nodes_argument
@_all_option
@with_operator
def clear(channel: grpc.Channel, nodes: tuple[str], every_node: bool) -> None:
    """Let nodes go back to the policy in their own file."""
    _change(channel, None, nodes, every_node)


@policy.command("list")
@json_option
@with_operator
def list_policies(channel: grpc.Channel, as_json: bool) -> None:
    """List each node's own policy, what this cloud asks, and what is in force."""
    reply = OperatorStub(channel).ListNodes(api.ListNodesRequest(), timeout=TIMEOUT_SECONDS)
    rows = (
        {
            "node": node.name,
            "own": node.own_policy or None,
            "asked": node.asked_policy or None,
            "in_force": node.policy or None,
            "problem": node.problem or None,
        }
        for node in reply.nodes
    )
    print_rows(rows, ("node", "own", "asked", "in_force", "problem"), as_json, "No nodes yet.")


def _change(
    channel: grpc.Channel, privacy: str | None, nodes: tuple[str], every_node: bool
) -> None:
    if bool(nodes) == every_node:
        raise click.UsageError("Name some nodes, or give --all.")
    request = api.SetPolicyRequest(policy=privacy, nodes=nodes)
    reply = OperatorStub(channel).SetPolicy(request, timeout=TIMEOUT_SECONDS)
    click.echo(
        f"Asked {reply.nodes} nodes. Those that are away will hear when they return.", err=True
    )
