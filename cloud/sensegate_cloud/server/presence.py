"""Raises an alert for a gateway that has been gone too long, and clears it on its return."""

import asyncio
import logging
import time

from sqlalchemy.exc import DBAPIError

from sensegate_cloud.server.dispatcher import Dispatcher
from sensegate_cloud.store import alerts, nodes
from sensegate_cloud.store.database import Database

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 20


async def keep_watching(database: Database, dispatcher: Dispatcher, patience: float) -> None:
    """It goes by the store's `last_seen`, since another server may hold the node."""
    began = time.monotonic()
    while True:
        await asyncio.sleep(min(patience / 4, _LONGEST_PAUSE))
        now = time.time()
        try:
            if connected := dispatcher.connected():
                await database.write(nodes.lock_as_seen, connected, now)
            await database.write(alerts.clear_offline, now - patience, now)
            if time.monotonic() - began > patience:  # the cloud's own absence is not theirs
                await database.write(alerts.raise_offline, now - patience, now)
        except DBAPIError as error:
            log.error("Cannot look for offline gateways: %s", error.orig)
