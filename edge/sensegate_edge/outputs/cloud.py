"""The cloud output: sends readings and alerts over the agent's gRPC link to its cloud.

What it sends are releases, which the privacy policy has already redacted. They are numbered within
a named stream, so that the cloud stores each once and can tell which it lacks.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from sensegate_edge.core.alerts import ReleasedAlert
from sensegate_edge.core.readings import Released
from sensegate_edge.outputs import OutputContext, OutputSettings
from sensegate_edge.pipeline.delivery.output import Batch, Item, Refusal, find_refusals
from sensegate_edge.uplink.batch_encoding import encode_alerts, pack
from sensegate_edge.uplink.link import CloudLink
from sensegate_edge.uplink.resend import skip_message
from sensegate_proto.v1.gateway_pb2 import GatewayMessage, Stored


@dataclass(frozen=True, kw_only=True)
class CloudOutputSettings(OutputSettings):
    """Sends to the cloud in which the gateway is enrolled."""

    privacy: str = "2134"
    """The SITA policy, as four digits. The cloud can tighten it, but never loosen it."""
    accept_mappings: bool | None = None
    """Whether the cloud may set field mappings. By default it may only if this file hides nothing
    from any output."""

    kind: ClassVar[str] = "cloud"

    @property
    def live_first(self) -> bool:
        return True

    @property
    def destination(self) -> str:
        return "cloud"

    def open(self, context: OutputContext) -> "CloudOutput":
        assert context.cloud_link
        return CloudOutput(context.cloud_link)


class CloudOutput:
    """Sends batches, and records what the cloud acknowledges, to resend it after a restore."""

    def __init__(self, link: CloudLink) -> None:
        self._link = link

    async def write(self, batch: Batch[Released]) -> Sequence[Refusal]:
        """Send readings, and return those that the cloud refuses."""
        return await self._send(batch, _reading_parts)

    async def alert(self, batch: Batch[ReleasedAlert]) -> Sequence[Refusal]:
        """Send alerts, and return those that the cloud refuses."""
        return await self._send(batch, _alert_parts)

    async def flush(self) -> None:
        """Wait until a restored cloud has been sent what it lacks, unless the cloud is away."""
        await self._link.finish_resending()

    async def close(self) -> None:
        """The link belongs to the agent, which closes it."""

    async def _send(
        self, batch: Batch[Item], parts: Callable[[Batch[Item]], Iterator[GatewayMessage]]
    ) -> list[Refusal]:
        link = self._link
        privacy, ranges = link.privacy, link.sent.describe(batch)
        receipts: list[Stored] = []

        async def send(some: Batch[Item]) -> Refusal | None:
            for part in await asyncio.to_thread(list, parts(some)):
                reply = await link.deliver(part, privacy)
                if reply.HasField("refused"):
                    return Refusal(some.first, reply.refused.reason)
                receipts.append(reply.stored)
            return None

        refusals = await find_refusals(batch, send)
        for refusal in refusals:  # so that the cloud does not count it as missing
            skip = skip_message(batch.stream, refusal.number, refusal.number + 1)
            receipts.append((await link.deliver(skip, privacy)).stored)
        for sent in ranges if receipts else ():
            if link.sent.acknowledge(sent, receipts[-1].time) and receipts[0].follows_gap:
                link.check_for_gaps()  # the database was restored while the link stayed up
        return refusals


def _reading_parts(batch: Batch[Released]) -> Iterator[GatewayMessage]:
    for part in pack(batch.stream, batch.first, batch.releases):
        yield GatewayMessage(batch=part)


def _alert_parts(batch: Batch[ReleasedAlert]) -> Iterator[GatewayMessage]:
    yield GatewayMessage(alerts=encode_alerts(batch.stream, batch.first, batch.releases))
