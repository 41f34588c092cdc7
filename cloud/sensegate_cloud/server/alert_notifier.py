"""Passes every alert on to a webhook, an MQTT topic or people: in order, and at least once.

The destinations are those of `sensegate serve --alerts-to`. Each has a cursor in the database,
which is the id of the last alert that it was sent.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import UTC
from urllib.parse import unquote

import aiohttp
import orjson
from sqlalchemy.exc import DBAPIError

from sensegate_cloud.server.alert_destinations import AlertDestination
from sensegate_cloud.store import alerts, named_values
from sensegate_cloud.store.database import Database
from sensegate_common.alerts.notifier import Notifier
from sensegate_common.alerts.wording import Sender
from sensegate_common.mqtt.client import connect
from sensegate_common.mqtt.messages import Publication
from sensegate_common.mqtt.settings import BrokerSettings
from sensegate_common.retry import Retry
from sensegate_common.web.formatting import format_rfc3339

log = logging.getLogger(__name__)

Send = Callable[[bytes], Awaitable[None]]

_POLL_SECONDS = 1.0
_MAX_RETRY_SECONDS = 60.0
_SEND_TIMEOUT_SECONDS = 20.0
_MAX_ALERTS_PER_READ = 100
_MAX_ALERTS_PER_MESSAGE = 20_000
_SENDER = Sender("SenseGate", UTC, "sensegate alerts list --all")
# These statuses blame the alert itself. It is skipped, or it would block all that follow it.
_PERMANENT_ERROR_STATUSES = (413, 422)


async def keep_notifying(database: Database, destination: AlertDestination) -> None:
    """Send alerts as they are stored. Call `alerts.create_cursor` for the destination first."""
    retry = Retry(f"alerts for {destination}", 2 * _POLL_SECONDS, _MAX_RETRY_SECONDS)
    notifier = destination.for_people and Notifier(destination.for_people, _SENDER)
    while True:
        try:
            if notifier:
                await _notify_people(database, destination.cursor, notifier)
            else:
                await _catch_up(database, destination)
        except (OSError, DBAPIError) as error:
            await retry.after(error)
        else:
            retry.succeeded()
            await asyncio.sleep(_POLL_SECONDS)


async def send_test(destination: AlertDestination) -> str:
    """Send a test message. Returns why that failed, or an empty string."""
    alert = {"kind": "test", "handle": "test", "state": "cleared", "node": None}
    try:
        if destination.for_people:
            await Notifier(destination.for_people, _SENDER).send_test()
        else:
            async with asyncio.timeout(_SEND_TIMEOUT_SECONDS), _opened(destination) as send:
                await send(orjson.dumps(alert | {"time": format_rfc3339(int(time.time()))}))
    except OSError as error:
        return str(error) or type(error).__name__
    return ""


async def _notify_people(database: Database, cursor: str, notifier: Notifier) -> None:
    """Send the alerts that have gathered, as one message."""
    await notifier.wait_for_turn()
    if rows := await database.read(alerts.after_cursor, cursor, _MAX_ALERTS_PER_MESSAGE):
        await notifier.send(map(alerts.as_dict, rows))
        await database.write(named_values.put, cursor, rows[-1]["id"])


async def _catch_up(database: Database, destination: AlertDestination) -> None:
    while rows := await database.read(
        alerts.after_cursor, destination.cursor, _MAX_ALERTS_PER_READ
    ):
        sent = 0
        try:
            async with _opened(destination) as send:
                for row in rows:
                    async with asyncio.timeout(_SEND_TIMEOUT_SECONDS):
                        await send(orjson.dumps(alerts.as_dict(row)))
                    sent = row["id"]
        finally:
            if sent:
                await database.write(named_values.put, destination.cursor, sent)


def _opened(destination: AlertDestination) -> AbstractAsyncContextManager[Send]:
    return _mqtt(destination) if destination.is_mqtt else _webhook(destination)


@asynccontextmanager
async def _webhook(destination: AlertDestination) -> AsyncIterator[Send]:
    async def send(body: bytes) -> None:
        # A redirect could lead to a host that nobody named.
        async with session.post(destination.url, data=body, allow_redirects=False) as response:
            if response.status in _PERMANENT_ERROR_STATUSES:
                log.error("%s has refused an alert: HTTP %d", destination, response.status)
            elif response.status // 100 != 2:
                raise ConnectionError(f"HTTP {response.status}")

    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
        try:
            yield send
        except aiohttp.ClientError as error:  # its text may quote the URL, and so a secret
            raise ConnectionError(type(error).__name__) from None


@asynccontextmanager
async def _mqtt(destination: AlertDestination) -> AsyncIterator[Send]:
    async def send(body: bytes) -> None:
        await client.publish_all([Publication(destination.topic, body)])

    parts = destination.parts
    broker = BrokerSettings(
        url=str(destination),
        version="5",  # under 3.1.1 a broker acknowledges what it forbids
        username=parts.username and unquote(parts.username),
        password=parts.password and unquote(parts.password),
    )
    client = await connect(broker, f"sensegate{secrets.token_hex(7)}")
    try:
        yield send
    finally:
        await client.close()
