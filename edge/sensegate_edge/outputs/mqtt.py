"""The MQTT output: publishes releases (readings redacted by its policy) and alerts to a broker."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import ClassVar

from sensegate_common.concurrency import cancel_and_wait
from sensegate_common.mqtt.settings import BrokerSettings
from sensegate_common.retry import Retry
from sensegate_edge.core.alerts import ReleasedAlert
from sensegate_edge.core.readings import Place, Released
from sensegate_edge.core.topics import subscription_matches
from sensegate_edge.formats.encoders.alert_json import encode_alert
from sensegate_edge.inputs import InputSettings
from sensegate_edge.inputs.mqtt import MqttInputSettings
from sensegate_edge.mqtt.publisher import Outgoing, Publisher
from sensegate_edge.mqtt.retained_topics import RetainedTopics
from sensegate_edge.outputs import OutputContext
from sensegate_edge.outputs.home_assistant import Discovery
from sensegate_edge.outputs.mqtt_state import BrokerState
from sensegate_edge.outputs.subscriber import Subscriber, SubscriberSettings
from sensegate_edge.outputs.topic_template import TopicTemplate
from sensegate_edge.pipeline.context import AgentContext
from sensegate_edge.pipeline.delivery.output import Batch, Refusal

_MESSAGES_PER_TURN = 200


@dataclass(frozen=True, kw_only=True)
class MqttOutputSettings(BrokerSettings, SubscriberSettings):
    """An `[[output]]` with `type = "mqtt"`."""

    topic: str
    """The topic for readings. It may use `{device}`, `{building}`, `{floor}`, `{room}`, `{zone}`
    and `{attribute}`. What the policy hides becomes `_`."""
    qos: int = 1
    """The QoS to publish at, 1 or 0. Set 0 only for an MQTT 3.1.1 broker that allows no more. An
    MQTT 5 broker announces its limit, and the agent keeps to it."""
    retain: bool = False
    """Whether the broker keeps the newest message of each topic for those who subscribe later."""
    alert_topic: str = "sensegate/alerts"
    """The topic for alerts."""
    home_assistant: bool = False
    """Whether to announce each released stream to Home Assistant, by its MQTT discovery."""
    home_assistant_prefix: str = "homeassistant"
    """The discovery prefix that Home Assistant listens to."""

    kind: ClassVar[str] = "mqtt"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.validate_broker()
        TopicTemplate(self.topic)
        if self.qos not in (0, 1):
            raise ValueError("qos must be 1 or 0.")
        for key in ("alert_topic", "home_assistant_prefix"):
            if not re.fullmatch(r"[^+#{}\0]+", getattr(self, key)):
                raise ValueError(f"{key} must be a plain topic, without +, # or braces.")
        if self.home_assistant:
            self._validate_discovery()

    def _validate_discovery(self) -> None:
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
    def live_first(self) -> bool:
        """New readings may overtake a backlog, unless the last message is kept as the state."""
        return not (self.retain or self.home_assistant)

    @property
    def destination(self) -> str:
        return f"{self.public_url} {self.topic}"

    @property
    def journal_key(self) -> str:
        """Names the destination in the journal's record of what the broker retains."""
        return blake2b(self.destination.encode(), digest_size=8).hexdigest()

    def feeds(self, source: InputSettings) -> bool:
        """Whether an MQTT input subscribes to this output's topics.

        A filter that fits only some devices' topics is left to the input's `EchoGuard`. An input
        may hear the output's discovery messages, since it learns nothing from those.
        """
        if not isinstance(source, MqttInputSettings) or source.endpoint != self.endpoint:
            return False
        templates = [self.topic, self.alert_topic]
        return any(
            subscription_matches(subscription, TopicTemplate(template).example)
            for subscription in source.topics
            for template in templates
        )

    def forget(self, context: AgentContext, is_erased: Callable[[str | None, Place], bool]) -> None:
        """Mark the retained topics of erased devices for clearing."""
        retained = RetainedTopics.of(context.journal, self.journal_key)
        retained.erase(is_erased)
        retained.save(context.journal)

    def open(self, context: OutputContext) -> "MqttOutput":
        return MqttOutput(self, context)


class MqttOutput:
    """Encodes releases as messages for a `Publisher`. It is a `Streaming` output."""

    def __init__(self, settings: MqttOutputSettings, context: OutputContext) -> None:
        agent, prefix = context.agent, settings.home_assistant_prefix
        self._settings = settings
        self._topics = TopicTemplate(settings.topic)
        self._subscriber = Subscriber(settings)
        own_name = agent.unique_name(f"output {settings.destination}")
        discovery = availability_topic = None
        if settings.home_assistant:
            discovery = Discovery(prefix, agent.vocabulary, settings.names)
            availability_topic = f"{prefix}/{own_name}/availability"
        self._publisher = Publisher(
            settings, own_name, agent.journal, settings.qos, availability_topic
        )
        self._state = BrokerState(
            self._publisher, agent.journal, settings.journal_key, settings.retain, discovery
        )
        # It runs for every output, since an earlier config may have left topics to clear.
        self._upkeep = asyncio.create_task(
            self._state.keep_up_to_date(Retry(f"output {context.name}"))
        )

    async def write(self, batch: Batch[Released]) -> Sequence[Refusal]:
        """Publish readings, wait for the broker's answers, and return the refusals."""
        try:
            messages: Iterable[Outgoing] = self._messages(batch.releases)
            if self._settings.home_assistant:
                await self._publisher.connect()
                messages = await _list_in_turns(messages)
                await self._state.commit()
            elif not self._settings.retain:  # then they change no state
                messages = await asyncio.to_thread(list, messages)
            return await self._publisher.deliver(messages)
        except BaseException:
            self._state.forget_announcements()  # some may not have been sent
            raise

    async def alert(self, batch: Batch[ReleasedAlert]) -> Sequence[Refusal]:
        """Publish alerts on the alert topic, and return the refusals."""
        return await self._publisher.deliver(
            Outgoing(self._settings.alert_topic, encode_alert(alert), False, (number,))
            for number, alert in enumerate(batch.releases, batch.first)
        )

    async def send(self, releases: Sequence[Released]) -> list[Outgoing]:
        """Start to publish readings, without waiting for the answers."""
        try:
            return await self._publisher.send(self._messages(releases))
        except BaseException:
            self._state.forget_announcements()
            raise

    def confirm(self, sent: list[Outgoing]) -> Awaitable[Sequence[Refusal]]:
        """Wait for the answers to what `send` has published, and return the refusals."""
        return self._publisher.confirm(sent)

    async def close(self) -> None:
        """Save what the broker retains, and disconnect."""
        await cancel_and_wait([self._upkeep])
        self._state.save()
        await self._publisher.close()

    def _messages(self, releases: Sequence[Released]) -> Iterator[Outgoing]:
        """The publisher reads this only once it is connected."""
        settings, encoder = self._settings, self._subscriber.format
        routed = self._topics.route(self._subscriber.adapt(releases))
        has_state = settings.retain or settings.home_assistant
        if settings.batch == 1 and not encoder.opening and not has_state:  # the usual case
            for topic, release in routed:
                if body := encoder.encode(release):
                    yield Outgoing(topic, body, False, (release.number,))
            return
        for topic, group in _by_topic(routed, settings.batch):
            if body := encoder.document(group):
                yield from self._state.messages(topic, group, body)


async def _list_in_turns(messages: Iterable[Outgoing]) -> list[Outgoing]:
    """Lets the agent's other work run now and then."""
    listed: list[Outgoing] = []
    for message in messages:
        listed.append(message)
        if not len(listed) % _MESSAGES_PER_TURN:
            await asyncio.sleep(0)
    return listed


def _by_topic(
    routed: Iterable[tuple[str, Released]], size: int
) -> Iterator[tuple[str, list[Released]]]:
    """Each topic's releases in their order, up to `size` at a time."""
    waiting: dict[str, list[Released]] = {}
    for topic, part in routed:
        group = waiting.setdefault(topic, [])
        group.append(part)
        if len(group) == size:
            yield topic, waiting.pop(topic)
    yield from waiting.items()
