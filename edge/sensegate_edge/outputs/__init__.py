"""Where released readings go. Each kind of output is one module."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar, runtime_checkable

from sensegate_edge.alerts import ReleasedAlert
from sensegate_edge.pipeline.release import PrivacySettings
from sensegate_edge.readings import Released
from sensegate_models.attributes.vocabulary import Vocabulary

if TYPE_CHECKING:
    from sensegate_edge.inputs import InputSettings
    from sensegate_edge.site import Site

# Imported only when a config names them.
OUTPUTS = {
    "mqtt": "sensegate_edge.outputs.mqtt:MqttOutputSettings",
    "file": "sensegate_edge.outputs.file:FileOutputSettings",
    "http": "sensegate_edge.outputs.http:HttpOutputSettings",
    "influxdb": "sensegate_edge.outputs.influxdb:InfluxOutputSettings",
    "cloud": "sensegate_edge.outputs.cloud:CloudOutputSettings",
}

# With an output's name, a counter that is 1 while its config lets it release nothing.
BARREN = "barren/"

Item = TypeVar("Item", Released, ReleasedAlert)


@dataclass(frozen=True, slots=True)
class Batch(Generic[Item]):
    """Releases numbered from `first`. One that is sent again keeps its stream and number."""

    stream: str
    first: int
    releases: Sequence[Item]


class Output(Protocol):
    async def write(self, batch: Batch[Released]) -> None:
        """Return once the recipient has it all. After an OSError, the batch is tried again."""

    async def alert(self, batch: Batch[ReleasedAlert]) -> None:
        """The same for alerts, which have a topic or file of their own."""

    async def close(self) -> None: ...


@runtime_checkable
class Streaming(Protocol):
    """An output that can send more before its recipient has answered."""

    async def send(self, releases: Sequence[Released]) -> list[Any]:
        """Start them on their way, and give what `confirm` needs to know them by."""

    async def confirm(self, sent: list[Any]) -> None:
        """Return once the recipient has these. After an OSError from either, all is tried again."""


@dataclass(frozen=True, kw_only=True)
class OutputSettings(PrivacySettings):
    # Shown in status and logs. Without one, it is named after its type.
    name: str | None = None

    # After a long outage, new readings overtake the backlog.
    live_first: ClassVar[bool] = True

    @property
    def waits_for_commit(self) -> bool:
        """Numbers are final only once committed, so a recipient that relies on them must wait."""
        return True

    @property
    def destination(self) -> str:
        """Where the readings go, with no secret in it."""
        raise NotImplementedError

    @property
    def recipient(self) -> str:
        """The destination in full, which may hold a secret."""
        return self.destination

    @property
    def kind(self) -> str:
        """The config's `type`, which is also the name of the output's module."""
        return type(self).__module__.rpartition(".")[2]

    def check(self, vocabulary: Vocabulary) -> None:
        """Raise ValueError if the settings name an attribute that does not fit."""

    def feeds(self, source: "InputSettings") -> bool:
        """Whether what this output sends would come back in through that input."""
        return False

    def open(self, site: "Site") -> Output:
        """Must not wait for the recipient, which may be away."""
        raise NotImplementedError
