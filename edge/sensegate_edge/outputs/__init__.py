"""The table of output types, and the base class of their settings.

An output sends a recipient the readings and alerts that its privacy policy has released. Each type
is one module, with a subclass of `OutputSettings` whose `open` returns a
`pipeline.delivery.output.Output`, and one line in `OUTPUTS`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sensegate_edge.core.readings import Place
from sensegate_edge.inputs import InputSettings
from sensegate_edge.pipeline.context import AgentContext
from sensegate_edge.pipeline.delivery.output import DeliverySettings, Output
from sensegate_models.attributes.vocabulary import Vocabulary

if TYPE_CHECKING:  # an agent with no cloud does not load gRPC
    from sensegate_edge.uplink.link import CloudLink

# Imported only when a config names them.
OUTPUTS = {
    "mqtt": "sensegate_edge.outputs.mqtt:MqttOutputSettings",
    "file": "sensegate_edge.outputs.file:FileOutputSettings",
    "http": "sensegate_edge.outputs.http:HttpOutputSettings",
    "influxdb": "sensegate_edge.outputs.influxdb:InfluxOutputSettings",
    "notify": "sensegate_edge.outputs.notify:NotifyOutputSettings",
    "cloud": "sensegate_edge.outputs.cloud:CloudOutputSettings",
}


@dataclass(frozen=True)
class OutputContext:
    """What an output is opened with."""

    agent: AgentContext
    name: str  # by which the journal knows the output
    cloud_link: "CloudLink | None" = None  # present if the config has a cloud output


@dataclass(frozen=True, kw_only=True)
class OutputSettings(DeliverySettings):
    """An `[[output]]` table of the config. A subclass's fields are the table's keys."""

    def check(self, vocabulary: Vocabulary) -> None:
        """Raise ValueError if the settings name an attribute that does not fit."""

    def feeds(self, source: InputSettings) -> bool:
        """Whether what this output sends would come back in through that input."""
        return False

    def forget(self, context: AgentContext, is_erased: Callable[[str | None, Place], bool]) -> None:
        """Withdraw what the recipient keeps showing of erased devices, now or once it is back.

        `is_erased` takes a release's device and place. The output may not be open.
        """

    def open(self, context: OutputContext) -> Output:
        """Make the output. It must not wait for the recipient, which may be away."""
        raise NotImplementedError
