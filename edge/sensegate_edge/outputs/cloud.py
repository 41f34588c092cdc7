"""Releases to the cloud that the gateway is enrolled in."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from sensegate_edge.alerts import ReleasedAlert
from sensegate_edge.outputs import Batch, Output, OutputSettings
from sensegate_edge.readings import Released
from sensegate_edge.uplink.identity import load_identity
from sensegate_edge.uplink.link import Link
from sensegate_edge.uplink.packing import pack

if TYPE_CHECKING:
    from sensegate_edge.site import Site


@dataclass(frozen=True, kw_only=True)
class CloudOutputSettings(OutputSettings):
    privacy: str = "2134"

    waits_for_commit: ClassVar[bool] = True

    @property
    def destination(self) -> str:
        return "cloud"

    def open(self, site: "Site") -> Output:
        return CloudOutput(Link(load_identity(site.state_dir), self.privacy, site.tasks))


class CloudOutput:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def write(self, batch: Batch[Released]) -> None:
        for part in pack(batch.stream, batch.first, batch.releases):
            await self._link.deliver(part)

    async def alert(self, batch: Batch[ReleasedAlert]) -> None:
        raise NotImplementedError

    async def close(self) -> None:
        await self._link.close()
