"""Deletes old readings, alerts and series, in small transactions that do not delay gateways."""

import asyncio
import logging
import time

from sqlalchemy import Connection, Select, Table, select
from sqlalchemy.exc import DBAPIError

from sensegate_cloud.store import deletions, streams
from sensegate_cloud.store.database import Database
from sensegate_cloud.store.schema import alerts, readings, series

log = logging.getLogger(__name__)

_DAY = 86400
_PAUSE_SECONDS = 3600


async def keep_pruning(database: Database, keep_days: float | None) -> None:
    """Call `prune` every hour, until cancelled."""
    while True:
        try:
            await prune(database, keep_days, time.time())
        except DBAPIError as error:
            log.error("Cannot delete old rows: %s", error.orig)
        await asyncio.sleep(_PAUSE_SECONDS)


async def prune(database: Database, keep_days: float | None, now: float) -> None:
    """Delete what arrived over `keep_days` ago, except open alerts. None keeps everything."""
    await database.write(streams.prune, now)
    await database.write(deletions.prune, now)
    if keep_days is None:
        return
    before = int(now - keep_days * _DAY)
    other = alerts.alias()
    same_alert = select(other.c.id).where(
        other.c.node == alerts.c.node, other.c.handle == alerts.c.handle
    )
    is_superseded = same_alert.where(other.c.id > alerts.c.id).exists()
    # A clearing is deleted after the rows before it. Otherwise its alert would be open again.
    has_earlier = same_alert.where(other.c.id < alerts.c.id).exists()
    old_alerts = select(alerts.c.id).where(alerts.c.arrival < before)
    in_use = select(readings.c.id).where(readings.c.series_id == series.c.id).exists()
    for table, old in (
        (readings, select(readings.c.id).where(readings.c.arrival < before)),
        (alerts, old_alerts.where(is_superseded)),
        (alerts, old_alerts.where(alerts.c.state != "raised", ~has_earlier)),
        (series, select(series.c.id).where(~in_use)),
    ):
        total = 0
        while deleted := await database.write(_delete_some, table, old):
            total += deleted
        if total:
            log.info("Deleted %d %s, to keep %g days", total, table.name, keep_days)


def _delete_some(connection: Connection, table: Table, ids: Select[int]) -> int:
    some = ids.limit(deletions.MAX_ROWS_PER_DELETE).correlate(None)
    return connection.execute(table.delete().where(table.c.id.in_(some))).rowcount
