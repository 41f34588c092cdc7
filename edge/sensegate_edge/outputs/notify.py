"""The notify output, which sends alerts, and no readings, to people by e-mail, chat or push."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from functools import cached_property
from typing import ClassVar

import orjson

from sensegate_common.alerts.notifier import Notifier, NotifyUrl
from sensegate_common.alerts.wording import Sender
from sensegate_edge.core.alerts import ReleasedAlert
from sensegate_edge.core.readings import Released
from sensegate_edge.formats.encoders.alert_json import encode_alert
from sensegate_edge.outputs import OutputContext, OutputSettings
from sensegate_edge.pipeline.delivery.output import Batch, Refusal


@dataclass(frozen=True, kw_only=True)
class NotifyOutputSettings(OutputSettings):
    """Sends alerts to people by e-mail, chat or push. It needs the `notify` extra."""

    url: str = field(repr=False)
    """An Apprise URL, such as "mailtos://USER:PASSWORD@HOST?to=ADDRESS" or "ntfys://HOST/TOPIC"."""
    title: str = "SenseGate"
    """The start of each message's title, by which a person can tell gateways apart."""

    kind: ClassVar[str] = "notify"
    carries_readings: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self._checked_url

    @property
    def destination(self) -> str:
        return str(self._checked_url)

    @property
    def recipient(self) -> str:
        return self._checked_url.fingerprint

    def notifier(self, zone: tzinfo) -> Notifier:
        """Makes what writes and sends the messages, with times in this zone."""
        return Notifier(self._checked_url, Sender(self.title, zone, "sensegate-edge alerts"))

    def open(self, context: OutputContext) -> "NotifyOutput":
        return NotifyOutput(self.notifier(context.agent.zone))

    @cached_property
    def _checked_url(self) -> NotifyUrl:
        return NotifyUrl(self.url)


class NotifyOutput:
    """Sends each batch of alerts as one message. It is `Paced`, so a flood makes few batches."""

    def __init__(self, notifier: Notifier) -> None:
        self._notifier = notifier

    async def write(self, batch: Batch[Released]) -> Sequence[Refusal]:
        """Never called, since this output's readings are all withheld."""
        return ()

    async def wait_for_turn(self) -> None:
        await self._notifier.wait_for_turn()

    async def alert(self, batch: Batch[ReleasedAlert]) -> Sequence[Refusal]:
        await self._notifier.send(orjson.loads(encode_alert(one)) for one in batch.releases)
        return ()

    async def close(self) -> None:
        """There is no connection between messages."""
