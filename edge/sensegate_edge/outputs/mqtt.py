"""Publishes to an MQTT broker at QoS 1."""

import asyncio
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from mqttium import MQTTError, PublishBatchError
from mqttium.api import AsyncClient, PublishMessage

from sensegate_edge.alerts import ReleasedAlert
from sensegate_edge.broker import BrokerSettings, connect, disconnect
from sensegate_edge.formats.encoders.alerts import encode_alert
from sensegate_edge.inputs import InputSettings
from sensegate_edge.inputs.mqtt import MqttInputSettings
from sensegate_edge.outputs import Batch
from sensegate_edge.outputs.home_assistant import Discovery
from sensegate_edge.outputs.refusals import set_aside
from sensegate_edge.outputs.subscriber import Subscriber, SubscriberSettings
from sensegate_edge.outputs.topic_template import TopicTemplate
from sensegate_edge.readings import Released
from sensegate_edge.site import Site
from sensegate_edge.topics import compile_filter

# MQTT 5's reason codes: a bad topic, too large, a bad payload.
_FINAL_REFUSALS = {0x90, 0x95, 0x99}
_NOT_AUTHORISED = 0x87
_NOT_ALLOWED = "the broker does not let this login publish there"
_HEADER_BYTES = 10


@dataclass(frozen=True, kw_only=True)
class MqttOutputSettings(BrokerSettings, SubscriberSettings):
    topic: str
    retain: bool = False
    alert_topic: str = "sensegate/alerts"
    home_assistant: bool = False
    home_assistant_prefix: str = "homeassistant"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_broker()
        TopicTemplate(self.topic)
        for key in ("alert_topic", "home_assistant_prefix"):
            if not re.fullmatch(r"[^+#{}\0]+", getattr(self, key)):
                raise ValueError(f"{key} must be a plain topic, without +, # or braces.")
        if self.home_assistant:
            self._check_discovery()

    def _check_discovery(self) -> None:
        if (self.format, self.batch) != ("json", 1):
            raise ValueError('home_assistant needs format = "json", and no batch.')
        if self.privacy[1] == "2":
            raise ValueError(
                "home_assistant would gain a device for each new pseudonym. "
                "Choose an Identity level other than 2."
            )
        spatial, identity = int(self.privacy[0]), int(self.privacy[1])
        if spatial >= 2:
            needed = "{floor}" if spatial == 2 else "{device}" if identity >= 3 else "{room}"
            if needed not in self.topic:
                raise ValueError(f"home_assistant needs {needed} in topic, to tell streams apart.")

    @property
    def destination(self) -> str:
        return f"{self.url} {self.topic}"

    def feeds(self, source: InputSettings) -> bool:
        if not isinstance(source, MqttInputSettings) or not self.shares_broker(source):
            return False
        ours = (TopicTemplate(self.topic).example, self.alert_topic)
        return any(
            compile_filter(heard).fullmatch(sent) for heard in source.topics for sent in ours
        )

    def open(self, site: Site) -> "MqttOutput":
        return MqttOutput(self, site)


class MqttOutput:
    def __init__(self, settings: MqttOutputSettings, site: Site) -> None:
        self._settings = settings
        self._site = site
        self._client_id = site.unique_name(f"output {settings.destination}")
        self._topics = TopicTemplate(settings.topic)
        self._subscriber = Subscriber(settings)
        self._discovery: Discovery | None = None
        if settings.home_assistant:
            prefix = settings.home_assistant_prefix
            self._discovery = Discovery(prefix, site.vocabulary, settings.names)
        self._client: AsyncClient | None = None
        self._connecting = asyncio.Lock()

    async def write(self, batch: Batch[Released]) -> None:
        await self._publish(self._messages(self._subscriber.adapt(batch.releases)))

    async def alert(self, batch: Batch[ReleasedAlert]) -> None:
        topic = self._settings.alert_topic
        await self._publish(PublishMessage(topic, encode_alert(one), 1) for one in batch.releases)

    async def close(self) -> None:
        if self._client is not None:
            await disconnect(self._client)

    def _messages(self, releases: Sequence[Released]) -> Iterator[PublishMessage]:
        document, retain = self._subscriber.format.document, self._settings.retain
        for topic, group in self._by_topic(releases):
            if self._discovery:
                for announcement in self._discovery.announce(topic, group[0]):
                    yield PublishMessage(*announcement, 1, retain=True)
            if payload := document(group):
                yield PublishMessage(topic, payload, 1, retain)

    def _by_topic(self, releases: Sequence[Released]) -> Iterator[tuple[str, list[Released]]]:
        """Each topic's releases in their order, up to `batch` at a time."""
        size = self._settings.batch
        waiting: dict[str, list[Released]] = {}
        for topic, part in self._topics.route(releases):
            group = waiting.setdefault(topic, [])
            group.append(part)
            if len(group) == size:
                yield topic, waiting.pop(topic)
        yield from waiting.items()

    async def _publish(self, messages: Iterable[PublishMessage]) -> None:
        client = self._client
        if client is None or not client.is_connected:
            client = await self._connect()
        sendable = self._small_enough(messages, client.negotiated.maximum_packet_size)
        try:
            receipt = await client.publish_many(sendable, max_failure_details=len(sendable))
            await receipt.wait()
        except MQTTError as error:
            failures = error.receipt.failures if isinstance(error, PublishBatchError) else {}
            codes = {getattr(failure, "reason_code", None) for failure in failures.values()}
            # If it may publish nothing at all, the fault is in the login, and can be mended.
            final = _FINAL_REFUSALS | (
                {_NOT_AUTHORISED} if len(failures) < len(sendable) else set()
            )
            if error.__cause__ or not codes or not codes <= final or not client.is_connected:
                await disconnect(client)
                cause = error.__cause__ or next(iter(failures.values()), error)
                raise ConnectionError(
                    _NOT_ALLOWED if _NOT_AUTHORISED in codes else str(cause)
                ) from error
            for index, failure in failures.items():
                self._set_aside(sendable[index], str(failure))

    def _small_enough(
        self, messages: Iterable[PublishMessage], largest: int | None
    ) -> list[PublishMessage]:
        if largest is None:
            return list(messages)
        sendable = []
        for message in messages:
            if len(message.payload) + len(message.topic.encode()) + _HEADER_BYTES <= largest:
                sendable.append(message)
            else:
                self._set_aside(message, f"the broker takes at most {largest} bytes")
        return sendable

    def _set_aside(self, message: PublishMessage, answer: str) -> None:
        body = message.payload if isinstance(message.payload, bytes) else message.payload.encode()
        set_aside(self._site, self._settings, body, f"{answer}, on {message.topic!r}")

    async def _connect(self) -> AsyncClient:
        async with self._connecting:  # readings and alerts share the connection
            if self._client is None or not self._client.is_connected:
                await self.close()
                if self._discovery:
                    self._discovery.forget()
                # The journal is the queue, so the broker need keep no session.
                self._client, _ = await connect(self._settings, self._client_id, keep_session=False)
            return self._client
