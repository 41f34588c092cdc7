"""The alerts that gateways have released, and the cloud's own about gateways that are gone."""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Connection, RowMapping, func, select

from sensegate_cloud.store import choosing, marks, nodes
from sensegate_cloud.store.readings import rfc3339
from sensegate_cloud.store.schema import alerts
from sensegate_cloud.store.schema import nodes as fleet
from sensegate_proto.v1.operator_pb2 import Nodes

OFFLINE = "offline"  # both the kind and the handle


def is_last_word(*among: ColumnElement[bool]) -> ColumnElement[bool]:
    newest = select(func.max(alerts.c.id)).where(*among).group_by(alerts.c.node, alerts.c.handle)
    return alerts.c.id.in_(newest.correlate(None))


def list_newest(
    connection: Connection, with_cleared: bool, limit: int, of: Nodes | None = None
) -> Sequence[RowMapping]:
    """The last word on each alert, newest first."""
    chosen = []
    if of and (of.names or of.selector):
        chosen = [choosing.among(alerts.c.node, choosing.choose(connection, of, with_retired=True))]
    query = alerts.select().where(is_last_word(*chosen))
    if not with_cleared:
        query = query.where(alerts.c.state == "raised")
    return connection.execute(query.order_by(alerts.c.id.desc()).limit(limit)).mappings().all()


def add(connection: Connection, rows: Sequence[Mapping[str, Any]]) -> None:
    """Writers take turns, so that ids are committed in order and a cursor skips none."""
    if rows:
        marks.take_turn(connection, "alerts")
        connection.execute(alerts.insert(), rows)


def follow(connection: Connection, cursor: str) -> None:
    """A new cursor starts after the alerts that are here now."""
    marks.take_turn(connection, "alerts")
    if marks.get(connection, cursor) is None:
        marks.put(connection, cursor, connection.scalar(select(func.max(alerts.c.id))) or 0)


def unsent(connection: Connection, cursor: str, limit: int) -> Sequence[RowMapping]:
    query = alerts.select().where(alerts.c.id > marks.get(connection, cursor))
    return connection.execute(query.order_by(alerts.c.id).limit(limit)).mappings().all()


def raise_offline(connection: Connection, seen_before: float, now: float) -> None:
    gone = fleet.update().where(
        ~fleet.c.offline, fleet.c.revoked.is_(None), fleet.c.last_seen < seen_before
    )
    found = connection.execute(gone.values(offline=True).returning(fleet.c.name, fleet.c.last_seen))
    seen = {name: f"The gateway was last seen at {rfc3339(int(at) * 1000)}." for name, at in found}
    _add_offline(connection, seen, "raised", now)


def clear_offline(connection: Connection, seen_since: float, now: float) -> None:
    back = fleet.update().where(fleet.c.offline, fleet.c.last_seen >= seen_since)
    names = connection.scalars(back.values(offline=False).returning(fleet.c.name))
    _add_offline(connection, dict.fromkeys(names, "The gateway is back."), "cleared", now)


def retire(connection: Connection, wanted: Nodes, now: float) -> list[str]:
    """Retire the nodes and clear their alerts, which they never could."""
    names = nodes.revoke(connection, wanted, now, retire=True)
    connection.execute(
        fleet.update().where(choosing.among(fleet.c.name, names)).values(offline=False)
    )
    cleared = {"state": "cleared", "reason": "The gateway is retired.", "time": now, "arrival": now}
    still_open = list_newest(connection, False, 2**31, Nodes(names=names))
    add(connection, [{k: v for k, v in row.items() if k != "id"} | cleared for row in still_open])
    return names


def _add_offline(connection: Connection, reasons: dict[str, str], state: str, now: float) -> None:
    about = {"kind": OFFLINE, "handle": OFFLINE, "state": state, "time": now, "arrival": now}
    add(connection, [about | {"node": node, "reason": why} for node, why in reasons.items()])


def as_json(row: RowMapping) -> bytes:
    # SQLAlchemy's names are a subclass of str, which orjson refuses.
    alert = {str(key): value for key, value in row.items() if key not in ("id", "arrival")}
    alert["time"] = None if row["time"] is None else rfc3339(round(row["time"] * 1000))
    return orjson.dumps(alert)
