"""Finds stored readings, a page at a time."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import orjson
from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from sensegate_cloud.store import choosing
from sensegate_cloud.store.schema import readings, series
from sensegate_proto.v1.operator_pb2 import ListReadingsRequest, Nodes

_FILTERS = ("node", "device", "attribute", "building", "floor", "room", "zone")
_PAGE_BYTES = 2**20
_PART_ROWS = 250
_KNOWN_BYTES = 4 * 2**20  # of JSON, which is about 20,000 series
_CELLS = ("id", "time", "number", "literal", "trust", "verdict", "reason", "time_replaced")
_KEYS = (
    *("node", "device", "building", "floor", "room", "zone", "time", "attribute", "channel"),
    *("value", "unit", "trust", "verdict", "path"),
)
_SERIES = select(series).where(series.c.digest.in_(bindparam("digests", expanding=True)))
_EPOCH = datetime(1970, 1, 1)


class Page(NamedTuple):
    readings: list[bytes]  # each a JSON object
    last_id: int


class KnownSeries(dict[bytes, dict[str, Any]]):
    """A blank reading of each series that one listing has met lately, by its digest."""

    _bytes = 0

    def learn(self, connection: Connection, digests: set[bytes]) -> None:
        if self._bytes > _KNOWN_BYTES:
            self.clear()
            self._bytes = 0
        if missing := [one for one in digests if one not in self]:
            for row in connection.execute(_SERIES, {"digests": missing}).mappings():
                self[row["digest"]] = blank = {key: row.get(key) for key in _KEYS}
                if row["unit_guessed"]:
                    blank["unit_guessed"] = True
                self._bytes += len(orjson.dumps(blank))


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
    connection: Connection,
    wanted: ListReadingsRequest,
    after: int,
    through: int,
    count: int,
    known: KnownSeries | None = None,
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
        select(series.c.digest, *(readings.c[name] for name in _CELLS))
        .join_from(readings, series)
        .where(readings.c.id.in_(ids))
        .order_by(readings.c.id)
        .execution_options(stream_results=True, max_row_buffer=_PART_ROWS)
    )
    found, size, known = [], 0, KnownSeries() if known is None else known
    with connection.execute(query) as rows:
        for after, reading in _as_json(connection, rows.partitions(_PART_ROWS), known):  # noqa: B007
            found.append(reading)
            size += len(reading)
            if size > _PAGE_BYTES:
                break
    return Page(found, after)


def _as_json(
    connection: Connection, parts: Iterable[Sequence[Sequence[Any]]], known: KnownSeries
) -> Iterator[tuple[int, bytes]]:
    for part in parts:
        known.learn(connection, {row[0] for row in part})
        last_time, spelled = None, None
        for digest, id_, time, number, literal, trust, verdict, reason, replaced in part:
            if digest not in known:  # retention has just deleted it
                continue
            if time != last_time:
                last_time, spelled = time, None if time is None else rfc3339(time)
            reading = known[digest].copy()
            reading["time"], reading["trust"], reading["verdict"] = spelled, trust, verdict
            reading["value"] = number if literal is None else orjson.Fragment(literal)
            if reason:
                reading["reason"] = reason
            if replaced:
                reading["time_replaced"] = replaced
            # A copy, because orjson's own result takes 4 kB or more.
            yield id_, memoryview(orjson.dumps(reading)).tobytes()


def rfc3339(milliseconds: int) -> str:
    moment = _EPOCH + timedelta(milliseconds=milliseconds)
    return moment.isoformat(timespec="milliseconds").removesuffix(".000") + "Z"
