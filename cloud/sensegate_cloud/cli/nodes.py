"""sensegate nodes"""

import click
import grpc

from sensegate_cloud.cli.client import TIMEOUT_SECONDS, with_operator
from sensegate_cloud.cli.printing import json_option, print_rows
from sensegate_proto.v1.operator_pb2 import ListNodesRequest, RevokeRequest
from sensegate_proto.v1.operator_pb2_grpc import OperatorStub


@click.group()
def nodes() -> None:
    """See the fleet, and shut gateways out."""


@nodes.command("list")
@with_operator
@json_option
def list_nodes(channel: grpc.Channel, as_json: bool) -> None:
    """List the enrolled gateways."""
    reply = OperatorStub(channel).ListNodes(ListNodesRequest(), timeout=TIMEOUT_SECONDS)
    rows = (
        {
            "name": node.name,
            "connected": node.connected,
            "revoked": node.revoked,
            "last_seen": node.last_seen.ToJsonString() if node.HasField("last_seen") else None,
            "version": node.version or None,
            "machine": node.machine or None,
            "policy": node.policy or None,
            "problem": "revoked" if node.revoked else node.problem or None,
            "tasks": list(node.tasks),
            "readings_stored": node.readings_stored,
        }
        for node in reply.nodes
    )
    columns = (
        "name",
        "connected",
        "last_seen",
        "machine",
        "policy",
        "tasks",
        "readings_stored",
        "problem",
    )
    print_rows(rows, columns, as_json, "No nodes yet. Begin with: sensegate tokens create")


@nodes.command()
@click.argument("name")
@with_operator
def revoke(channel: grpc.Channel, name: str) -> None:
    """Shut a gateway out, at once. Its readings stay."""
    OperatorStub(channel).RevokeNode(RevokeRequest(name=name), timeout=TIMEOUT_SECONDS)
    click.echo(f"Revoked. To let it back in: sensegate tokens create --name {name}", err=True)
