"""Raises and clears the alerts that depend on time, above all that a gateway is offline.

It also clears the alert of a key that is no longer shared, and ends silences.
"""

import asyncio
import logging
import time

from sqlalchemy.exc import DBAPIError

from sensegate_cloud.server.connections import Connections
from sensegate_cloud.store import alerts, nodes, shared_keys
from sensegate_cloud.store.database import Database

log = logging.getLogger(__name__)

_MAX_POLL_SECONDS = 20


async def keep_marking_seen(
    database: Database, connections: Connections, offline_after: float
) -> None:
    """Update `last_seen` for the nodes that are connected here. Every replica runs this."""
    while True:
        await asyncio.sleep(_poll_seconds(offline_after))
        try:
            if here := connections.here():
                await database.write(nodes.mark_seen, here, time.time())
        except DBAPIError as error:
            log.error("Cannot note which gateways are connected: %s", error.orig)


async def keep_checking_offline(database: Database, offline_after: float) -> None:
    """Raise and clear alerts as time passes. Only the leader runs this."""
    began = time.monotonic()
    while True:
        await asyncio.sleep(_poll_seconds(offline_after))
        now = time.time()
        try:
            # A batch of alerts may have been committed just after its node was revoked.
            await database.write(alerts.clear_for_revoked, now)
            await database.write(alerts.clear_offline, now - offline_after, now)
            if time.monotonic() - began > offline_after:  # the cloud's downtime does not count
                await database.write(alerts.raise_offline, now - offline_after, now)
            if time.monotonic() - began > shared_keys.MIN_QUIET_SECONDS:
                await database.write(shared_keys.clear_quiet, now)
            await database.write(alerts.end_silences, now)
        except DBAPIError as error:
            log.error("Cannot look for offline gateways: %s", error.orig)


def _poll_seconds(offline_after: float) -> float:
    return min(offline_after / 4, _MAX_POLL_SECONDS)
