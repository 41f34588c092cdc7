"""The nodes and their health, as the pages and the metrics both see them."""

from typing import Any

from sqlalchemy import Connection

from sensegate_cloud.server.connections import Connections
from sensegate_cloud.store import nodes
from sensegate_cloud.store.database import Database
from sensegate_cloud.web import queries
from sensegate_proto.v1.operator_pb2 import Nodes

# Those that need an operator come first.
STATES = ("problem", "offline", "healthy", "revoked")


async def read_fleet(
    database: Database, connections: Connections, *names: str
) -> list[dict[str, Any]]:
    """The nodes that are named, or else all that are not retired."""
    fleet = await database.read(_stored, names)
    for node in fleet:
        node["connected"] = node["name"] in connections
        node["state"] = _state(node)
    return fleet


def _stored(connection: Connection, names: tuple[str, ...]) -> list[dict[str, Any]]:
    fleet, alerts = nodes.list_all(connection, Nodes(names=names)), queries.open_alerts(connection)
    for node in fleet:
        node["labels"] = [f"{key}={value}" for key, value in node["labels"].items()]
        node["asked_policy"] = node["asked_policy"] or None
        node["alerts"] = alerts[node["name"]]
    return fleet


def _state(node: dict[str, Any]) -> str:
    if node["revoked"]:
        return "revoked"
    if not node["connected"]:
        return "offline"
    return "problem" if node["problem"] else "healthy"
