"""sensegate nodes"""

import click
import grpc

from sensegate_cloud.cli.client import TIMEOUT_SECONDS, with_operator
from sensegate_cloud.cli.printing import json_option, print_rows
from sensegate_proto.v1.operator_pb2 import ListNodesRequest
from sensegate_proto.v1.operator_pb2_grpc import OperatorStub


@click.group()
def nodes() -> None:
    """See the fleet."""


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
            "last_seen": node.last_seen.ToJsonString() if node.HasField("last_seen") else None,
            "version": node.version or None,
            "machine": node.machine or None,
            "policy": node.policy or None,
            "problem": node.problem or None,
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
