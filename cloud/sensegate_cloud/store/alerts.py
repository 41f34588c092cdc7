"""The alerts that gateways have released."""

from collections.abc import Sequence

import orjson
from sqlalchemy import Connection, RowMapping, func, select

from sensegate_cloud.store.readings import rfc3339
from sensegate_cloud.store.schema import alerts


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
