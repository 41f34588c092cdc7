"""Reads the enrolled nodes (gateways) with their health, for the dashboard and the metrics."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection

from sensegate_cloud.store import nodes
from sensegate_cloud.web import alert_queries
from sensegate_proto.v1.operator_pb2 import Nodes

# In the order of the Fleet page: those that need attention come first.
STATES = ("problem", "offline", "alerting", "healthy", "revoked", "retired")


def read_fleet(
    connection: Connection, connected: Collection[str], *names: str
) -> list[dict[str, Any]]:
    """A row for each named node, or with no names for every node, retired ones included.

    Beside the stored columns, a row has `connected`, `state` and the number of open `alerts`.
    """
    fleet = nodes.list_all(connection, Nodes(names=names), with_retired=True)
    alerts = alert_queries.count_open(connection)
    for node in fleet:
        node["labels"] = [f"{key}={value}" for key, value in node["labels"].items()]
        node["alerts"] = alerts[node["name"]]
        node["connected"] = node["name"] in connected
        node["state"] = _state(node)
    return fleet


def _state(node: dict[str, Any]) -> str:
    if node["retired"]:
        return "retired"
    if node["revoked"]:
        return "revoked"
    if not node["connected"]:
        return "offline"
    if node["problem"]:
        return "problem"
    return "alerting" if node["alerts"] else "healthy"
