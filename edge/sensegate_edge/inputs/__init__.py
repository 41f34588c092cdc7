"""Where messages come from. Each kind of input is one module."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol
from weakref import WeakSet

from sensegate_edge.readings import Message
from sensegate_edge.retry import Retry

if TYPE_CHECKING:
    from sensegate_edge.site import Site

# Imported only when a config names them.
INPUTS = {
    "mqtt": "sensegate_edge.inputs.mqtt:MqttInputSettings",
    "http": "sensegate_edge.inputs.http:HttpInputSettings",
    "file": "sensegate_edge.inputs.file:FileInputSettings",
}


class Intake(Protocol):
    """The agent, as an input sees it."""

    is_full: bool  # the input must wait for `room` before it hands over more
    last_accepted: int
    retries: WeakSet[Retry]  # an input adds its own, so that status can show its trouble
    last_refusal: str | None  # why the last message accepted was set aside, if it was

    @property
    def may_gather(self) -> float:
        """For how many seconds arrivals may lie unread. It is 0 if an output waits for them."""

    def accept(self, message: Message) -> int:
        """Take a message, good or bad, and give its number. It is not yet safe."""

    async def committed(self, number: int) -> int:
        """Wait until that message is on disk, and give the last number that is."""

    def hurry(self) -> None:
        """Ask for the next commit now, because a source is waiting."""

    async def room(self) -> None:
        """Let the agent's other work run, and wait for as long as it is full."""

    def set_aside(self, message: Message, reason: str) -> None:
        """Keep something that the input itself could not read."""


class Input(Protocol):
    async def run(self, intake: Intake) -> None:
        """Feed the agent until cancelled, riding out a source that comes and goes."""


@dataclass(frozen=True, kw_only=True)
class InputSettings:
    brings_places: ClassVar[bool] = False

    def open(self, site: "Site") -> Input:
        raise NotImplementedError
