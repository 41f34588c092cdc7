"""Deletes the readings that an operator chooses, and keeps them from being stored again.

A release that is sent again under its old number is stored only once in any case. But a gateway may
also read a file again, or be restored from a backup, and then uses new numbers. So each deletion
leaves a tombstone for each node, with its filters and its span of time, which ingest applies.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from sensegate_cloud.store.batches import READING_CELLS, ParsedBatch, Reading
from sensegate_cloud.store.database import Database
from sensegate_cloud.store.readings import series_filters, time_filters, wanted_names
from sensegate_cloud.store.schema import deletions, nodes, readings, series
from sensegate_proto.channels import STREAM_MEMORY_SECONDS
from sensegate_proto.v1.operator_pb2 import ListReadingsRequest, ReadingCount

log = logging.getLogger(__name__)

MAX_ROWS_PER_DELETE = 2000  # so that gateways' batches are not held up
_MAX_SERIES_PER_DELETE = 200
_TIME = READING_CELLS.index("time")


def count(connection: Connection, wanted: ListReadingsRequest) -> ReadingCount:
    """How many readings match, and of how many nodes."""
    counts = [row[1] for row in _by_node(connection, wanted)]
    return ReadingCount(readings=sum(counts), nodes=len(counts))


async def delete(
    database: Database, wanted: ListReadingsRequest, now: float, accept_again: bool = False
) -> ReadingCount:
    """Delete the matches that have arrived by `now`. If it is interrupted, it can be repeated.

    With `accept_again` it leaves no tombstone, and removes those that the filters match.
    """
    by_node = await database.read(_by_node, wanted)
    if accept_again:
        await database.write(_remove_tombstones, wanted)
    else:
        await database.write(_add_tombstones, wanted, by_node, now)
    total, series_ids = 0, await database.read(_series_ids, wanted)
    for node, *_ in by_node:
        ids = series_ids[node]
        for start in range(0, len(ids), _MAX_SERIES_PER_DELETE):
            some, deleted = ids[start : start + _MAX_SERIES_PER_DELETE], MAX_ROWS_PER_DELETE
            while deleted == MAX_ROWS_PER_DELETE:
                deleted = await database.write(_delete_some, wanted, node, some, now)
                total += deleted
    return ReadingCount(readings=total, nodes=len(by_node))


def load_tombstones(connection: Connection, names: Collection[str]) -> dict[str, list[Any]]:
    """The tombstones of these nodes, by node."""
    found = defaultdict(list)
    for row in connection.execute(deletions.select().where(deletions.c.node.in_(names))):
        found[row.node].append(row)
    return found


def without_deleted(
    batch: ParsedBatch, rows: list[Reading], tombstones: Sequence[Any]
) -> list[Reading]:
    """Those of a batch's readings that no tombstone covers."""
    times = [cells[_TIME] for _, cells in rows if cells[_TIME] is not None]
    earliest, latest = min(times, default=0), max(times, default=-1)
    spans = defaultdict(list)
    for one in tombstones:
        if one.first <= latest and earliest <= one.last:
            for digest, names in batch.series.items():
                if one.filters.items() <= names.items():
                    spans[digest].append(range(one.first, one.last + 1))
    kept = [
        (digest, cells)
        for digest, cells in rows
        if cells[_TIME] is None or not any(cells[_TIME] in span for span in spans.get(digest, ()))
    ]
    if refused := len(rows) - len(kept):
        log.warning("%s: %d readings are not stored, since they were deleted", batch.node, refused)
    return kept


def prune(connection: Connection, now: float) -> None:
    """Forget tombstones after as long as the numbers of streams are remembered."""
    connection.execute(deletions.delete().where(deletions.c.created < now - STREAM_MEMORY_SECONDS))


def _by_node(connection: Connection, wanted: ListReadingsRequest) -> Sequence[Any]:
    """Each node that has matches, with their count, and their first and last time."""
    time = readings.c.time
    query = select(series.c.node, func.count(), func.min(time), func.max(time))
    query = query.join_from(readings, series).group_by(series.c.node)
    filters = *series_filters(connection, wanted), *time_filters(time, wanted)
    return connection.execute(query.where(*filters)).all()


def _add_tombstones(
    connection: Connection, wanted: ListReadingsRequest, by_node: Sequence[Any], now: float
) -> None:
    """Each spans what was asked for. An end that was left open is that of the deleted readings."""
    filters = {name: value for name, value in wanted_names(wanted).items() if name != "node"}
    for node, _, first, last in by_node:
        if first is None:  # the policy hides every time
            continue
        if wanted.HasField("since"):
            first = wanted.since.ToMilliseconds()
        if wanted.HasField("until"):
            last = wanted.until.ToMilliseconds() - 1
        last = min(last, int(now * 1000))  # what is measured from now on is never refused
        row = {"node": node, "filters": filters, "first": first, "last": last, "created": now}
        connection.execute(deletions.insert(), row)


def _remove_tombstones(connection: Connection, wanted: ListReadingsRequest) -> None:
    """Remove those that have all of the request's filters, and overlap its span."""
    chosen = ListReadingsRequest(node=wanted.node or None, selector=wanted.selector)
    conditions: list[ColumnElement[bool]] = series_filters(connection, chosen, deletions)
    if wanted.HasField("since"):
        conditions.append(deletions.c.last >= wanted.since.ToMilliseconds())
    if wanted.HasField("until"):
        conditions.append(deletions.c.first < wanted.until.ToMilliseconds())
    for row in connection.execute(deletions.select().where(*conditions)).all():
        if wanted_names(wanted).items() <= (row.filters | {"node": row.node}).items():
            connection.execute(deletions.delete().where(deletions.c.id == row.id))


def _series_ids(connection: Connection, wanted: ListReadingsRequest) -> dict[str, list[int]]:
    """The matching series, by node."""
    found = defaultdict(list)
    query = select(series.c.node, series.c.id).where(*series_filters(connection, wanted))
    for node, number in connection.execute(query):
        found[node].append(number)
    return found


def _delete_some(
    connection: Connection, wanted: ListReadingsRequest, node: str, ids: Sequence[int], now: float
) -> int:
    """Delete some readings of these series, and then each series that has none, with its names."""
    # Ingest takes this lock too, so it cannot be adding to a series that is deleted here.
    connection.execute(select(nodes.c.name).where(nodes.c.name == node).with_for_update())
    # Adding 0 keeps the planner on the index of series.
    filters = readings.c.arrival + 0 <= int(now), *time_filters(readings.c.time, wanted)
    some = select(readings.c.id).where(readings.c.series_id.in_(ids), *filters)
    some = some.limit(MAX_ROWS_PER_DELETE).correlate(None)
    deleted = connection.execute(readings.delete().where(readings.c.id.in_(some))).rowcount
    if deleted < MAX_ROWS_PER_DELETE:
        in_use = select(readings.c.id).where(readings.c.series_id == series.c.id).exists()
        connection.execute(series.delete().where(series.c.id.in_(ids), ~in_use))
    return deleted
