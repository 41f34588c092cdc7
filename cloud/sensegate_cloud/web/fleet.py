"""The nodes and their health, as the pages and the metrics both see them."""

from typing import Any

from sqlalchemy import Connection

from sensegate_cloud.server.connections import Connections
from sensegate_cloud.store import nodes, progress, rollouts
from sensegate_cloud.store.database import Database
from sensegate_cloud.web import queries
from sensegate_proto.changes import POLICY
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
    fleet = {row["name"]: dict(row) for row in nodes.list_all(connection, Nodes(names=names))}
    labels = {name: node["labels"] for name, node in fleet.items()}
    asked = rollouts.governing(connection, POLICY, labels)
    failures, alerts = progress.failures(connection), queries.open_alerts(connection)
    for name, node in fleet.items():
        node["labels"] = [f"{key}={value}" for key, value in labels[name].items()]
        node["asked_policy"] = asked[name].value if name in asked else None
        node["problem"] = node["problem"] or failures.get(name)
        node["alerts"] = alerts[name]
    return list(fleet.values())


def _state(node: dict[str, Any]) -> str:
    if node["revoked"]:
        return "revoked"
    if not node["connected"]:
        return "offline"
    return "problem" if node["problem"] else "healthy"
