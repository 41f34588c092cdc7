"""The messages that an MQTT client sends and receives."""

from dataclasses import dataclass, field
from typing import Protocol

from mqttium.api import PublishReceipt

from sensegate_common.mqtt.errors import MqttError, translate

_NOT_SENT = MqttError("the message has not been sent")


@dataclass(slots=True, eq=False)
class Publication:
    """A message to publish, and the outcome of the last attempt, which `Client` fills in.

    The outcome is known once `Client.wait_for` has returned.
    """

    topic: str
    payload: bytes
    retain: bool = False
    # The client library's receipt, or a failure that has none. None stands for success at QoS 0.
    outcome: PublishReceipt | MqttError | None = field(default=_NOT_SENT, init=False)

    @property
    def is_accepted(self) -> bool:
        """False also while the answer is outstanding."""
        is_pending = isinstance(self.outcome, PublishReceipt) and not self.outcome.is_done()
        return not (is_pending or self.error)

    @property
    def error(self) -> MqttError | None:
        """A RefusedError, or why the connection ended first. None if the broker accepted it."""
        outcome = self.outcome
        if not isinstance(outcome, PublishReceipt):
            return outcome
        failure = outcome.exception()
        return None if failure is None else translate(failure)


class Incoming(Protocol):
    """A message from the broker."""

    @property
    def topic(self) -> str: ...

    @property
    def payload(self) -> bytes: ...

    @property
    def mid(self) -> int | None:
        """The packet identifier. At QoS 0 there is none, and no acknowledgement is due."""

    @property
    def dup(self) -> bool:
        """Whether the broker says that it has tried to send this before."""

    @property
    def retain(self) -> bool:
        """Whether this is a retained message, which is sent because of a subscription."""
