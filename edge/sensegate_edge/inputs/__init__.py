"""Where messages come from. Each kind of input is one module."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from sensegate_edge.readings import Message

if TYPE_CHECKING:
    from sensegate_edge.site import Site

# Imported only when a config names them.
INPUTS = {
    "mqtt": "sensegate_edge.inputs.mqtt:MqttInputSettings",
}


class Intake(Protocol):
    """The agent, as an input sees it."""

    def accept(self, message: Message) -> int:
        """Take a message, good or bad, and give its number. It is not yet safe."""

    async def committed(self, number: int) -> int:
        """Wait until that message is on disk, and give the last number that is."""

    def hurry(self) -> None:
        """Ask for the next commit now, because a source is waiting."""

    @property
    def is_full(self) -> bool:
        """True when the input must wait for a commit before it hands over more."""


class Input(Protocol):
    async def run(self, intake: Intake) -> None:
        """Feed the agent until cancelled, riding out a source that comes and goes."""


@dataclass(frozen=True, kw_only=True)
class InputSettings:
    def open(self, site: "Site") -> Input:
        raise NotImplementedError
