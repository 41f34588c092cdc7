"""The nodes and their health, as the pages and the metrics both see them."""

from typing import Any

from sensegate_cloud.server.connections import Connections
from sensegate_cloud.store import nodes
from sensegate_cloud.store.database import Database
from sensegate_cloud.web import queries

# Those that need an operator come first.
STATES = ("problem", "offline", "healthy", "revoked")


async def read_fleet(database: Database, connections: Connections) -> list[dict[str, Any]]:
    alerts = await database.read(queries.open_alerts)
    fleet = [dict(row) for row in await database.read(nodes.list_all)]
    for node in fleet:
        node["connected"] = node["name"] in connections
        node["alerts"] = alerts[node["name"]]
        node["state"] = _state(node)
    return fleet


def _state(node: dict[str, Any]) -> str:
    if node["revoked"]:
        return "revoked"
    if not node["connected"]:
        return "offline"
    return "problem" if node["problem"] else "healthy"
