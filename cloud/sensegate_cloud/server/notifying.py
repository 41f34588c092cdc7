"""Passes every alert on to a webhook or an MQTT topic: in order, and at least once."""

import asyncio
import logging
import secrets
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from urllib.parse import unquote

import aiohttp
from mqttium import MQTTError, MQTTProtocolVersion
from mqttium.api import AsyncClient
from sqlalchemy.exc import DBAPIError

from sensegate_cloud.server.destinations import Destination
from sensegate_cloud.store import alerts, marks
from sensegate_cloud.store.database import Database

log = logging.getLogger(__name__)

Send = Callable[[bytes], Awaitable[None]]

_POLL_SECONDS, _LONGEST_PAUSE, _ANSWER_SECONDS = 1.0, 60.0, 20.0
_AT_ONCE = 100
# These fault the one alert, which would otherwise hold up all that follow it.
_REFUSALS = (413, 422)


async def keep_notifying(database: Database, destination: Destination) -> None:
    """The destination must have its cursor: see `alerts.follow`."""
    pause = _POLL_SECONDS
    while True:
        try:
            await _catch_up(database, destination)
        except (OSError, MQTTError, aiohttp.ClientError, DBAPIError) as error:
            if pause == _POLL_SECONDS:
                # aiohttp's text may quote the URL, and so its secret.
                is_quiet = isinstance(error, aiohttp.ClientError) or not str(error)
                cause = type(error).__name__ if is_quiet else error
                log.warning("Alerts for %s will wait: %s", destination, cause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        else:
            if pause != _POLL_SECONDS:
                log.info("Alerts reach %s again", destination)
            pause = _POLL_SECONDS
        await asyncio.sleep(pause)


async def _catch_up(database: Database, destination: Destination) -> None:
    opened = _mqtt if destination.is_mqtt else _webhook
    while rows := await database.read(alerts.unsent, destination.cursor, _AT_ONCE):
        sent = 0
        try:
            async with opened(destination) as send:
                for row in rows:
                    async with asyncio.timeout(_ANSWER_SECONDS):
                        await send(alerts.as_json(row))
                    sent = row["id"]
        finally:
            if sent:
                await database.write(marks.put, destination.cursor, sent)


@asynccontextmanager
async def _webhook(destination: Destination) -> AsyncIterator[Send]:
    async def send(body: bytes) -> None:
        # A redirect could lead to a host that nobody named.
        async with session.post(destination.url, data=body, allow_redirects=False) as response:
            if response.status in _REFUSALS:
                log.error("%s has refused an alert: HTTP %d", destination, response.status)
            elif response.status // 100 != 2:
                raise ConnectionError(f"HTTP {response.status}")

    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
        yield send


@asynccontextmanager
async def _mqtt(destination: Destination) -> AsyncIterator[Send]:
    async def send(body: bytes) -> None:
        receipt = await client.publish(destination.topic, body, qos=1)
        await receipt.wait()

    parts = destination.parts
    tls = ssl.create_default_context() if parts.scheme == "mqtts" else None
    client = AsyncClient(
        f"sensegate{secrets.token_hex(7)}",
        protocol=MQTTProtocolVersion.MQTTv5,  # under 3.1.1 a broker acknowledges what it forbids
        username=parts.username and unquote(parts.username),
        password=parts.password and unquote(parts.password),
    )
    try:
        port = parts.port or (8883 if tls else 1883)
        await client.connect(parts.hostname or "", port, ssl=tls, timeout=_ANSWER_SECONDS)
        yield send
    finally:
        with suppress(MQTTError, OSError):
            await client.disconnect()
