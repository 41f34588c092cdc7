"""Finds stored readings, a page at a time."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, func, select

from sensegate_cloud.store.schema import readings, series
from sensegate_proto.v1.operator_pb2 import ListReadingsRequest

_FILTERS = ("node", "device", "attribute", "building", "floor", "room", "zone")
_PAGE_BYTES = 2**20
_EPOCH = datetime(1970, 1, 1)


class Page(NamedTuple):
    readings: list[bytes]  # each a JSON object
    last_id: int


def newest_id(connection: Connection) -> int:
    return connection.scalar(select(func.max(readings.c.id))) or 0


def read_page(
    connection: Connection, wanted: ListReadingsRequest, after: int, through: int, count: int
) -> Page:
    """Up to `count` matches among these ids. Fewer if they are large, but none only at the end."""
    query = (
        select(readings, *(column for column in series.c if column.name not in ("id", "digest")))
        .join(series)
        .where(readings.c.id > after, readings.c.id <= through)
        .order_by(readings.c.id)
        .limit(count)
        .execution_options(stream_results=True, max_row_buffer=16)
    )
    for field, value in wanted.ListFields():
        if field.name in _FILTERS:
            query = query.where(series.c[field.name] == value)
    if wanted.HasField("since"):
        query = query.where(readings.c.time >= wanted.since.ToMilliseconds())
    if wanted.HasField("until"):
        query = query.where(readings.c.time < wanted.until.ToMilliseconds())

    found, size = [], 0
    with connection.execute(query) as rows:
        names = tuple(rows.keys())
        for values in rows:
            row = dict(zip(names, values, strict=True))
            found.append(_as_json(row))
            after = row["id"]
            size += len(found[-1])
            if size > _PAGE_BYTES:
                break
    return Page(found, after)


def _as_json(row: dict[str, Any]) -> bytes:
    reading = {
        "node": row["node"],
        "device": row["device"],
        "building": row["building"],
        "floor": row["floor"],
        "room": row["room"],
        "zone": row["zone"],
        "time": None if row["time"] is None else rfc3339(row["time"]),
        "attribute": row["attribute"],
        "channel": row["channel"],
        "value": row["number"] if row["literal"] is None else orjson.Fragment(row["literal"]),
        "unit": row["unit"],
        "trust": row["trust"],
        "verdict": row["verdict"],
        "path": row["path"],
    }
    for mark in ("reason", "unit_guessed", "time_replaced"):
        if row[mark]:
            reading[mark] = row[mark]
    return orjson.dumps(reading)


def rfc3339(milliseconds: int) -> str:
    moment = _EPOCH + timedelta(milliseconds=milliseconds)
    return moment.isoformat(timespec="milliseconds").removesuffix(".000") + "Z"
