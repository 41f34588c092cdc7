"""The protocols that an output implements, and the batches that it is given.

A batch holds releases: readings or alerts that the output's privacy policy has already redacted.
They are numbered within a named stream, so that a recipient can drop those that it gets twice.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

from sensegate_edge.core.alerts import ReleasedAlert
from sensegate_edge.core.readings import Released
from sensegate_edge.pipeline.release import PrivacySettings

Item = TypeVar("Item", Released, ReleasedAlert)


@dataclass(frozen=True, slots=True)
class Batch(Generic[Item]):
    """Releases numbered from `first`. One that is sent again keeps its stream and number."""

    stream: str
    first: int
    releases: Sequence[Item]
    # They were made of the records of this log in (after, until].
    log: str = ""
    after: int = 0
    until: int = 0

    def part(self, start: int, end: int | None = None) -> "Batch[Item]":
        """Some of the releases. The positions stay those of the whole batch."""
        return replace(self, first=self.first + start, releases=self.releases[start:end])


class Refusal(NamedTuple):
    """The recipient was reached, and did not accept one release."""

    number: int
    reason: str
    # True if the answer blames this release. Otherwise the recipient may be refusing everything,
    # and the release is set aside only once the recipient has shown that it accepts others.
    is_final: bool = True


class Output(Protocol):
    """Sends batches to one recipient, such as a broker, a file or the cloud."""

    async def write(self, batch: Batch[Released]) -> Sequence[Refusal]:
        """Return once the recipient has accepted or refused each release.

        After an OSError, the batch is tried again. After any other error, it is split until the
        release at fault is found, so encode a batch before sending any of it.
        """

    async def alert(self, batch: Batch[ReleasedAlert]) -> Sequence[Refusal]:
        """The same for alerts, which have a topic or file of their own."""

    async def close(self) -> None:
        """Free the connection or whatever else is held."""


@runtime_checkable
class Streaming(Protocol):
    """An output that can send more before its recipient has answered."""

    async def send(self, releases: Sequence[Released]) -> list[Any]:
        """Start sending, and return the receipts to pass to `confirm`."""

    async def confirm(self, sent: list[Any]) -> Sequence[Refusal]:
        """Wait for the answers. Refusals are final. After an OSError, all is tried again."""


@runtime_checkable
class Flushable(Protocol):
    """An output that sends things of its own accord, beside the batches that it is given."""

    async def flush(self) -> None:
        """Return once those are sent, or the recipient is found to be away."""


@runtime_checkable
class Paced(Protocol):
    """An output that takes batches of alerts only so often, so that a flood gathers into few."""

    async def wait_for_turn(self) -> None:
        """Return once it would take the next batch."""


async def find_refusals(
    batch: Batch[Item], send: Callable[[Batch[Item]], Awaitable[Refusal | None]]
) -> list[Refusal]:
    """Bisect a batch for a recipient that accepts or refuses each request as a whole."""
    if (refusal := await send(batch)) is None:
        return []
    if half := len(batch.releases) // 2:
        first_half = await find_refusals(batch.part(0, half), send)
        return first_half + await find_refusals(batch.part(half), send)
    return [refusal]


@dataclass(frozen=True, kw_only=True)
class DeliverySettings(PrivacySettings):
    """The part of an output's settings that the pipeline reads."""

    kind: ClassVar[str]  # the config's `type`
    carries_readings: ClassVar[bool] = True  # if not, it gets only alerts

    name: str | None = None
    """The name in `status` and in logs. By default the output is named after its type."""

    @property
    def live_first(self) -> bool:
        """Whether new readings may overtake a long backlog. If not, all go in order."""
        return False

    @property
    def waits_for_commit(self) -> bool:
        """Whether to send only what the journal has committed, so that its numbers are final."""
        return True

    @property
    def omits_nulls(self) -> bool:
        """Whether readings without a value are left out, and so do not count as delivered."""
        return False

    @property
    def destination(self) -> str:
        """Where the readings go, with no secret in it."""
        raise NotImplementedError

    @property
    def recipient(self) -> str:
        """The destination in full, which may hold a secret."""
        return self.destination
