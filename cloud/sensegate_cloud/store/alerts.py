"""The alerts that gateways have released."""

from collections.abc import Sequence

import orjson
from sqlalchemy import Connection, RowMapping, func, select

from sensegate_cloud.store import nodes
from sensegate_cloud.store.ingest import ORIGIN, advance, optional_fields
from sensegate_cloud.store.readings import rfc3339
from sensegate_cloud.store.schema import alerts
from sensegate_proto.v1.gateway_pb2 import AlertBatch


def store_alerts(connection: Connection, node: str, batch: AlertBatch, now: float) -> None:
    nodes.mark_seen(connection, node, now)
    old = advance(connection, node, batch.stream, batch.first, len(batch.alerts))
    rows = [
        {"node": node, "arrival": now, "kind": one.kind, "state": one.state, "handle": one.handle}
        | optional_fields(one, ("time", "attribute", "channel", "reason"))
        | optional_fields(one.origin, ORIGIN)
        for one in batch.alerts[old:]
    ]
    if rows:
        connection.execute(alerts.insert(), rows)


def list_newest(connection: Connection, with_cleared: bool, limit: int) -> Sequence[RowMapping]:
    """The last word on each alert, newest first."""
    last_words = select(func.max(alerts.c.id)).group_by(alerts.c.node, alerts.c.handle)
    query = alerts.select().where(alerts.c.id.in_(last_words))
    if not with_cleared:
        query = query.where(alerts.c.state == "raised")
    return connection.execute(query.order_by(alerts.c.id.desc()).limit(limit)).mappings().all()


def as_json(row: RowMapping) -> bytes:
    alert = {key: value for key, value in row.items() if key not in ("id", "arrival")}
    alert["time"] = None if row["time"] is None else rfc3339(round(row["time"] * 1000))
    return orjson.dumps(alert)
