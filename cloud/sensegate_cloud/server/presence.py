"""Raises an alert for a gateway that has been gone too long, and clears it on its return."""

import asyncio
import logging
import time

from sqlalchemy.exc import DBAPIError

from sensegate_cloud.server.connections import Connections
from sensegate_cloud.store import alerts, nodes
from sensegate_cloud.store.database import Database

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 20


async def keep_vouching(database: Database, connections: Connections, patience: float) -> None:
    """Each replica tells the store that its own nodes are there."""
    while True:
        await asyncio.sleep(_pause(patience))
        try:
            if here := connections.here():
                await database.write(nodes.lock_as_seen, here, time.time())
        except DBAPIError as error:
            log.error("Cannot note which gateways are connected: %s", error.orig)


async def keep_watching(database: Database, patience: float) -> None:
    """For the leader. It goes by the store's `last_seen`."""
    began = time.monotonic()
    while True:
        await asyncio.sleep(_pause(patience))
        now = time.time()
        try:
            await database.write(alerts.clear_offline, now - patience, now)
            if time.monotonic() - began > patience:  # the cloud's own absence is not theirs
                await database.write(alerts.raise_offline, now - patience, now)
        except DBAPIError as error:
            log.error("Cannot look for offline gateways: %s", error.orig)


def _pause(patience: float) -> float:
    return min(patience / 4, _LONGEST_PAUSE)
