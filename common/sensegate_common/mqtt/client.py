"""One connection to an MQTT broker: a thin adapter around mqttium.

It never reconnects. Callers make a new one with `connect` after any OSError.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast

import mqttium
from mqttium import api

from sensegate_common.mqtt import quick_ack
from sensegate_common.mqtt.errors import (
    PACKET_TOO_LARGE,
    RETAIN_NOT_SUPPORTED,
    TOPIC_INVALID,
    MqttError,
    RefusedError,
    translate,
)
from sensegate_common.mqtt.messages import Incoming, Publication
from sensegate_common.mqtt.settings import BrokerSettings

Result = TypeVar("Result")

MAX_PACKET_BYTES = 268_435_455  # MQTT's own limit; under a smaller one, brokers drop in silence
DEFAULT_QUEUE_BYTES = 16 << 20
# Mosquitto 2.0.11 overruns any smaller window once it has a queue, and the client must then
# hang up. So the window is the largest there is, and a short queue holds the broker back by TCP.
_RECEIVE_MAXIMUM = 65_535
_MAX_QUEUED_MESSAGES = 256
_CHECKPOINT_INTERVAL = 128  # at most twice this many publications are unanswered
_USUAL_WINDOW = 20  # mqttium's under 3.1.1, and Mosquitto's under 5
_SESSION_NEVER_EXPIRES = 0xFFFF_FFFF
KEEPALIVE_SECONDS = 20
_CONNECT_SECONDS = 10
_REQUEST_SECONDS = 3600  # an answer may wait behind a backlog; the keepalive finds a dead broker
_UNUSED_FILTER = "sensegate/unused"  # unsubscribing from it is answered, and changes nothing
# Refusals that may only mean that the broker does not understand an MQTT 5 CONNECT.
_MAX_VAGUE_REFUSAL = 0x84
_FAILURES = (mqttium.MQTTError, OSError)


class Client:
    """A connection that publishes and subscribes at QoS 1, as far as the broker allows."""

    def __init__(self, client: api.AsyncClient, is_version_5: bool, qos: int) -> None:
        self.session_present = False  # whether the broker still had the session
        self.received = 0  # the number of messages that `messages` has given
        self._client = client
        self._is_version_5 = is_version_5
        self._sockets: list[int] = []
        self._qos = qos
        # The outcome of each QoS 0 publication until `wait_for` knows better.
        self._unconfirmed = MqttError("the broker has not confirmed the message")
        self._published = 0
        self._checkpoint: api.PublishReceipt | None = None
        self._ended = asyncio.Event()
        self._end_cause: BaseException | None = None
        client.on_disconnect = self._on_disconnect

    @property
    def is_connected(self) -> bool:
        """Whether the connection is still open."""
        return self._client.is_connected

    @property
    def can_retain(self) -> bool:
        """Whether the broker keeps retained messages."""
        return self._client.negotiated.retain_available

    @property
    def has_subscription_ids(self) -> bool:
        """Whether the broker supports MQTT 5's subscription identifiers."""
        return self._is_version_5 and self._client.negotiated.subscription_identifier_available

    async def subscribe(
        self,
        filters: Sequence[str],
        subscription_id: int | None = None,
        qos: int = 1,
        wants_retained: bool = False,
    ) -> list[int | None]:
        """Returns the QoS that the broker grants each filter, or None if it refuses the filter.

        Under MQTT 5, only a subscription that is new to the session brings retained messages,
        unless `wants_retained` is set.
        """
        options = api.SubscribeOptions(
            mqttium.QoS(qos), retain_handling=1 if self._is_version_5 and not wants_retained else 0
        )
        properties = None
        if subscription_id and self.has_subscription_ids:
            properties = api.Properties({"subscription_identifier": subscription_id})
        request = self._client.subscribe([(one, options) for one in filters], properties=properties)
        try:
            return list((await _in_own_task(request)).granted_qos)
        except mqttium.SubscribeError as error:
            return list(error.result.granted_qos)
        except _FAILURES as error:
            raise await self._explain(error) from error

    async def unsubscribe(self, filters: Sequence[str]) -> None:
        """Remove subscriptions, and wait for the broker's answer."""
        try:
            if filters:
                await _in_own_task(self._client.unsubscribe(filters))
        except _FAILURES as error:
            raise await self._explain(error) from error

    async def round_trip(self) -> None:
        """Wait until the broker has read what was sent, and `messages` has given what it sent."""
        await self.unsubscribe([_UNUSED_FILTER])
        # The answer can overtake a full queue, and as many messages again that await a place.
        enough = self.received + 2 * _MAX_QUEUED_MESSAGES
        while self.received < enough:
            queue = self._client.stats().delivery
            if not (queue.iterator_queued or queue.waiters):
                return
            await asyncio.sleep(0.005)

    async def messages(self) -> AsyncIterator[Incoming]:
        """Each message in turn. Raises MqttError when the connection ends."""
        async for message in self._client.messages():
            self.received += 1
            yield message
        raise await self._explain(None)

    @staticmethod
    def subscription_ids(message: Incoming) -> Sequence[int]:
        """The identifiers that the matching subscriptions had when the message was published."""
        properties = cast(api.Message, message).properties
        return properties.get("subscription_identifier", ()) if properties else ()

    async def acknowledge(self, messages: Iterable[Incoming]) -> None:
        """Acknowledge messages, in the order in which they came."""
        try:
            for message in cast(Iterable[api.Message], messages):
                await self._client.ack(message)
        except _FAILURES as error:
            raise await self._explain(error) from error
        self._after_writing()

    async def publish(self, publications: Iterable[Publication], max_qos: int = 1) -> None:
        """Start to send messages. This waits only for room, and any failure is in the outcome."""
        client = self._client
        qos, can_retain = min(self._granted_qos, max_qos), self.can_retain
        for one in publications:
            retain = one.retain and can_retain
            try:
                try:
                    receipt = client.publish_nowait(one.topic, one.payload, qos=qos, retain=retain)
                except mqttium.FlowControlError:
                    receipt = await client.publish(one.topic, one.payload, qos=qos, retain=retain)
            except (*_FAILURES, ValueError) as error:
                one.outcome = await self._explain_unsent(error)
                continue
            one.outcome = receipt if qos else self._unconfirmed
            self._published += 1
            if not self._published % _CHECKPOINT_INTERVAL:
                earlier, self._checkpoint = self._checkpoint, receipt
                if earlier and not earlier.is_done():
                    self._after_writing()
                    await _settled(earlier)

    async def wait_for(self, sent: Sequence[Publication]) -> None:
        """Wait until each publication is accepted, is refused, or has lost its connection."""
        if sent and not self._granted_qos:
            await self._confirm_without_acks(sent)
            return
        receipts = (one.outcome for one in sent)
        pending = [r for r in receipts if isinstance(r, api.PublishReceipt) and not r.is_done()]
        if len(pending) > _USUAL_WINDOW:  # the last is written once this one is answered
            await _settled(pending[-_USUAL_WINDOW - 1])
        if len(pending) > 1:
            self._after_writing()
        for receipt in reversed(pending):  # answers come in order, so one wait is usually enough
            if not receipt.is_done():
                await _settled(receipt)

    async def publish_all(self, publications: Sequence[Publication]) -> None:
        """Publish messages, and wait for the answers. Raises MqttError unless all are accepted."""
        await self.publish(publications)
        await self.wait_for(publications)
        for one in publications:
            if error := one.error:
                raise error

    async def close(self) -> None:
        """Disconnect cleanly, so that the broker does not publish the will. It never fails."""
        with suppress(*_FAILURES):
            await _in_own_task(self._client.disconnect())

    @property
    def _granted_qos(self) -> int:
        return min(self._client.negotiated.maximum_qos, self._qos)

    async def _confirm_without_acks(self, sent: Sequence[Publication]) -> None:
        """At QoS 0, an answer to a later request shows that the broker has read the messages."""
        failure = None
        try:
            await self.unsubscribe([_UNUSED_FILTER])
        except MqttError as error:
            failure = error
        for one in sent:
            if one.outcome is self._unconfirmed:
                one.outcome = failure

    async def _open(self, settings: BrokerSettings) -> None:
        host, port = settings.address
        tls = settings.tls_context()
        if settings.uses_websocket:
            attempt = self._client.connect_ws(settings.url, ssl=tls)
        else:
            attempt = self._client.connect(host, port, ssl=tls)
        try:
            self.session_present = (await _in_own_task(attempt)).session_present
        except BaseException:
            await self.close()
            raise
        self._sockets = quick_ack.sockets_to(port)

    def _after_writing(self) -> None:
        # The delay lets mqttium's own task do the write first.
        asyncio.get_running_loop().call_later(0.001, quick_ack.acknowledge_now, self._sockets)

    def _on_disconnect(self, cause: BaseException | None) -> None:
        self._end_cause = cause
        self._ended.set()

    async def _explain_unsent(self, error: Exception) -> MqttError:
        """Why the library did not take a message."""
        if isinstance(error, mqttium.PacketTooLargeError):
            limit = self._client.negotiated.maximum_packet_size or MAX_PACKET_BYTES
            return RefusedError(f"the broker takes at most {limit} bytes", PACKET_TOO_LARGE)
        if self.is_connected and isinstance(error, mqttium.ProtocolError | ValueError):
            return RefusedError(str(error), TOPIC_INVALID)
        return await self._explain(error)

    async def _explain(self, error: BaseException | None) -> MqttError:
        """If the connection has ended, its cause says more than the failure of a later call."""
        if self.is_connected:
            return MqttError(str(error))
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self._ended.wait()
        return translate(self._end_cause or error)


async def connect(
    settings: BrokerSettings,
    client_id: str,
    *,
    keep_session: bool = False,
    qos: int = 1,
    will: Publication | None = None,
    queue_bytes: int = DEFAULT_QUEUE_BYTES,
) -> Client:
    """Connect with the first version of MQTT that the broker accepts. Raises OSError.

    Args:
        keep_session: Resume the session, and have the broker queue for it without a time limit.
        qos: The QoS to publish at, 1 or 0, if the broker allows that much.
        will: What the broker publishes if the connection ends without `close`. It is left out
            if it is retained and the broker says that it retains nothing.
        queue_bytes: How much may be read ahead of `messages`. A message that is larger ends the
            connection with QueueTooSmallError.
    """
    last_will = api.PublishMessage(will.topic, will.payload, retain=will.retain) if will else None
    failures: list[MqttError] = []
    for version in ("5", "3.1.1") if settings.version == "auto" else (settings.version,):
        is_version_5 = version == "5"
        expiry = api.Properties({"session_expiry_interval": _SESSION_NEVER_EXPIRES})
        library_client = api.AsyncClient(
            client_id,
            protocol=mqttium.MQTTProtocolVersion(5 if is_version_5 else 4),
            clean_start=not keep_session,
            keepalive=KEEPALIVE_SECONDS,
            username=settings.username,
            password=settings.password,
            connect_properties=expiry if is_version_5 and keep_session else None,
            will=last_will,
            maximum_packet_size=MAX_PACKET_BYTES,
            max_inbound_inflight=_RECEIVE_MAXIMUM,
            max_iterator_bytes=queue_bytes,
            max_iterator_messages=_MAX_QUEUED_MESSAGES,
            manual_ack=True,
            connect_timeout=_CONNECT_SECONDS,
            subscribe_timeout=_REQUEST_SECONDS,
        )
        client = Client(library_client, is_version_5, qos)
        try:
            await client._open(settings)
        except mqttium.ConnectError as error:  # DNS, TCP or TLS, which no version changes
            raise ConnectionError(str(error)) from error
        except (mqttium.MQTTError, ConnectionError) as error:
            # Old brokers turn version 5 away in many ways, some by just hanging up.
            failures.append(translate(error))
        else:
            return client
        if will and failures[-1].code == RETAIN_NOT_SUPPORTED:
            return await connect(
                settings, client_id, keep_session=keep_session, qos=qos, queue_bytes=queue_bytes
            )
    is_first_specific = (failures[0].code or 0) > _MAX_VAGUE_REFUSAL
    raise failures[0 if is_first_specific else -1]


async def _settled(receipt: api.PublishReceipt) -> None:
    with suppress(*_FAILURES):  # the receipt keeps it
        await receipt.wait()


async def _in_own_task(call: Coroutine[Any, Any, Result]) -> Result:
    """Await a call of mqttium's, so that a cancellation always reaches the caller.

    mqttium uses `asyncio.wait_for`. In Python 3.11, that drops a cancellation which comes just as
    the awaited work ends, and the caller would then carry on as if it had not been cancelled.
    """
    task = asyncio.create_task(call)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        while task.cancel():
            await asyncio.wait([task], timeout=0.1)
        if not task.cancelled():
            task.exception()  # marks it as retrieved, so that asyncio does not log it
        raise
    return task.result()
