"""Finds stored readings, a page at a time."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

import orjson
from sqlalchemy import ColumnElement, Connection, func, select

from sensegate_cloud.store import choosing
from sensegate_cloud.store.schema import readings, series
from sensegate_proto.v1.operator_pb2 import ListReadingsRequest, Nodes

_FILTERS = ("node", "device", "attribute", "building", "floor", "room", "zone")
_PAGE_BYTES = 2**20
_EPOCH = datetime(1970, 1, 1)


class Page(NamedTuple):
    readings: list[bytes]  # each a JSON object
    last_id: int


def id_range(connection: Connection, wanted: ListReadingsRequest) -> tuple[int, int]:
    """The matches that are here now lie after the first id, up to and with the second."""
    in_time = _in_time(readings.c.time, wanted)
    if not in_time or _in_series(connection, wanted):
        return 0, connection.scalar(select(func.max(readings.c.id))) or 0
    # Readings arrive roughly in order of time. Adding 0 keeps the planner from the key's index.
    ends = select(func.min(readings.c.id + 0), func.max(readings.c.id + 0)).where(*in_time)
    first, last = connection.execute(ends).one()
    return (0, 0) if first is None else (first - 1, last)


def _in_series(connection: Connection, wanted: ListReadingsRequest) -> list[ColumnElement[bool]]:
    filters = [series.c[f.name] == value for f, value in wanted.ListFields() if f.name in _FILTERS]
    if wanted.selector:
        chosen = choosing.choose(connection, Nodes(selector=wanted.selector), with_retired=True)
        filters.append(choosing.among(series.c.node, chosen))
    return filters


def _in_time(time: ColumnElement[int], wanted: ListReadingsRequest) -> list[ColumnElement[bool]]:
    bounds = []
    if wanted.HasField("since"):
        bounds.append(time >= wanted.since.ToMilliseconds())
    if wanted.HasField("until"):
        bounds.append(time < wanted.until.ToMilliseconds())
    return bounds


def read_page(
    connection: Connection, wanted: ListReadingsRequest, after: int, through: int, count: int
) -> Page:
    """Up to `count` matches among these ids. Fewer if they are large, but none only at the end."""
    # Adding 0 keeps the planner from the index of times, which it would sort for every page.
    ids = (
        select(readings.c.id)
        .where(readings.c.id > after, readings.c.id <= through)
        .where(*_in_time(readings.c.time + 0, wanted))
        .order_by(readings.c.id)
        .limit(count)
        .correlate(None)
    )
    if in_series := _in_series(connection, wanted):
        chosen = select(series.c.id).where(*in_series).correlate(None)
        ids = ids.where(readings.c.series_id.in_(chosen))
    query = (
        select(readings, *(column for column in series.c if column.name not in ("id", "digest")))
        .join(series)
        .where(readings.c.id.in_(ids))
        .order_by(readings.c.id)
        .execution_options(stream_results=True, max_row_buffer=16)
    )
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
