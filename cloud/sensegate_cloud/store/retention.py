"""Deletes what is old, in steps so small that gateways hardly wait."""

import asyncio
import logging
import time

from sqlalchemy import Connection, Select, Table, func, select, tuple_
from sqlalchemy.exc import DBAPIError

from sensegate_cloud.store.alerts import is_last_word
from sensegate_cloud.store.database import Database
from sensegate_cloud.store.schema import alerts, readings, series, streams

log = logging.getLogger(__name__)

_DAY = 86400
_STEP_ROWS = 2000
_PAUSE_SECONDS = 3600
# A stream's row is what keeps a batch that is sent again from being stored twice. A node's
# newest rows stay for ever, so that it may be off for any time with a batch in hand.
_STREAM_DAYS = 400
_STREAMS_KEPT = 100


async def keep_pruning(database: Database, keep_days: float | None) -> None:
    while True:
        try:
            await prune(database, keep_days, time.time())
        except DBAPIError as error:
            log.error("Cannot delete old rows: %s", error.orig)
        await asyncio.sleep(_PAUSE_SECONDS)


async def prune(database: Database, keep_days: float | None, now: float) -> None:
    await database.write(_forget_streams, now - _STREAM_DAYS * _DAY)
    if keep_days is None:
        return
    before = int(now - keep_days * _DAY)
    still_open = (alerts.c.state == "raised") & is_last_word()
    in_use = select(readings.c.id).where(readings.c.series_id == series.c.id).exists()
    for table, old in (
        (readings, select(readings.c.id).where(readings.c.arrival < before)),
        (alerts, select(alerts.c.id).where(alerts.c.arrival < before, ~still_open)),
        (series, select(series.c.id).where(~in_use)),
    ):
        total = 0
        while deleted := await database.write(_delete_some, table, old):
            total += deleted
        if total:
            log.info("Deleted %d %s, to keep %g days", total, table.name, keep_days)


def _delete_some(connection: Connection, table: Table, ids: Select[int]) -> int:
    some = ids.limit(_STEP_ROWS).correlate(None)
    return connection.execute(table.delete().where(table.c.id.in_(some))).rowcount


def _forget_streams(connection: Connection, before: float) -> None:
    rank = func.row_number().over(partition_by=streams.c.node, order_by=streams.c.last_used.desc())
    ranked = select(streams, rank.label("rank")).subquery()
    old = select(ranked.c.node, ranked.c.stream).where(
        ranked.c.rank > _STREAMS_KEPT, ranked.c.last_used < before
    )
    connection.execute(streams.delete().where(tuple_(streams.c.node, streams.c.stream).in_(old)))
