"""Publishes to an MQTT broker at QoS 1."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from mqttium import MQTTError
from mqttium.api import AsyncClient, PublishMessage

from sensegate_edge.alerts import ReleasedAlert
from sensegate_edge.broker import BrokerSettings, connect, disconnect
from sensegate_edge.formats.encoders import FormatName, open_format
from sensegate_edge.formats.encoders.alerts import encode_alert
from sensegate_edge.inputs import InputSettings
from sensegate_edge.inputs.mqtt import MqttInputSettings
from sensegate_edge.outputs import Batch, OutputSettings
from sensegate_edge.outputs.topic_template import TopicTemplate
from sensegate_edge.readings import Released
from sensegate_edge.site import Site
from sensegate_edge.topics import compile_filter


@dataclass(frozen=True, kw_only=True)
class MqttOutputSettings(BrokerSettings, OutputSettings):
    topic: str
    format: FormatName = "json"
    retain: bool = False
    alert_topic: str = "sensegate/alerts"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_broker()
        TopicTemplate(self.topic)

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
        return MqttOutput(self, site.unique_name(f"output {self.destination}"))


class MqttOutput:
    def __init__(self, settings: MqttOutputSettings, client_id: str) -> None:
        self._settings = settings
        self._client_id = client_id
        self._topics = TopicTemplate(settings.topic)
        self._format = open_format(settings.format)
        self._client: AsyncClient | None = None
        self._connecting = asyncio.Lock()

    async def write(self, batch: Batch[Released]) -> None:
        encode, retain = self._format.encode, self._settings.retain
        await self._publish(
            PublishMessage(topic, encode(part), 1, retain)
            for release in batch.releases
            for topic, part in self._topics.route(release)
        )

    async def alert(self, batch: Batch[ReleasedAlert]) -> None:
        topic = self._settings.alert_topic
        await self._publish(PublishMessage(topic, encode_alert(one), 1) for one in batch.releases)

    async def close(self) -> None:
        if self._client is not None:
            await disconnect(self._client)

    async def _publish(self, messages: Iterable[PublishMessage]) -> None:
        client = self._client
        if client is None or not client.is_connected:
            client = await self._connect()
        try:
            receipt = await client.publish_many(messages)
            await receipt.wait()
        except MQTTError as error:
            await disconnect(client)
            raise ConnectionError(str(error.__cause__ or error)) from error

    async def _connect(self) -> AsyncClient:
        async with self._connecting:  # readings and alerts share the connection
            if self._client is None or not self._client.is_connected:
                await self.close()
                # The journal is the queue, so the broker need keep no session.
                self._client, _ = await connect(self._settings, self._client_id, keep_session=False)
            return self._client
