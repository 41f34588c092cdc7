"""Releases to the cloud that the gateway is enrolled in."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sensegate_edge.alerts import ReleasedAlert
from sensegate_edge.formats.encoders import jsonl_format
from sensegate_edge.formats.encoders.alerts import encode_alert
from sensegate_edge.outputs import BARREN, Batch, Item, Output, OutputSettings
from sensegate_edge.outputs.refusals import set_aside
from sensegate_edge.readings import Released
from sensegate_edge.uplink.link import Link
from sensegate_edge.uplink.packing import pack, pack_alerts
from sensegate_proto.changes import MAPPINGS, MAX_PROBLEM, POLICY, digest_of
from sensegate_proto.v1.gateway_pb2 import Directive, GatewayMessage, Outcome, Report

if TYPE_CHECKING:
    from sensegate_edge.pipeline.outlet import Outlet
    from sensegate_edge.site import Site

log = logging.getLogger(__name__)

# The reason stays on the gateway, since it can count the site's rooms.
_RELEASES_NOTHING = "its policy releases nothing; `sensegate-edge check` there says why"


@dataclass(frozen=True, kw_only=True)
class CloudOutputSettings(OutputSettings):
    privacy: str = "2134"
    # Whether the cloud may say what fields mean. Unset, it may if the file hides nothing.
    accept_mappings: bool | None = None

    @property
    def destination(self) -> str:
        return "cloud"

    def open(self, site: "Site") -> Output:
        outlet = next(one for one in site.outlets.values() if one.settings is self)
        return CloudOutput(site, outlet)


class CloudOutput:
    def __init__(self, site: "Site", outlet: "Outlet") -> None:
        self._site = site
        self._outlet = outlet
        self._follow_mappings = site.followers["mappings"]
        self._counters = site.journal.counters
        self._outcomes: list[Outcome] = []
        self._link = Link(site.state_dir, self, site.tasks)

    @property
    def privacy(self) -> str:
        return self._outlet.privacy

    def report(self) -> Report:
        barren = self._counters[BARREN + self._outlet.name]
        return Report(
            policy=self.privacy,
            own_policy=self._outlet.settings.privacy,
            problem=_RELEASES_NOTHING if self._outlet.starved or barren else "",
            outcomes=self._outcomes,
        )

    def follow(self, directive: Directive) -> None:
        self._outcomes = [
            _try(POLICY, directive.policy, lambda value: self._outlet.tighten(value or None)),
            _try(MAPPINGS, directive.mappings, self._follow_mappings),
        ]

    async def write(self, batch: Batch[Released]) -> None:
        await self._send(batch, _reading_parts, jsonl_format.encode, self.privacy)

    async def alert(self, batch: Batch[ReleasedAlert]) -> None:
        await self._send(batch, _alert_parts, encode_alert, self.privacy)

    async def close(self) -> None:
        await self._link.close()

    async def _send(
        self,
        batch: Batch[Item],
        parts: Callable[[Batch[Item]], Iterator[GatewayMessage]],
        encode: Callable[[Item], bytes],
        privacy: str,
    ) -> None:
        """A refused batch is halved until only the releases at fault are left to set aside."""
        for part in parts(batch):
            if (refusal := await self._link.deliver(part, privacy)) is not None:
                break
        else:
            return
        stream, first, releases = batch.stream, batch.first, batch.releases
        if half := len(releases) // 2:
            await self._send(Batch(stream, first, releases[:half]), parts, encode, privacy)
            await self._send(Batch(stream, first + half, releases[half:]), parts, encode, privacy)
        else:
            set_aside(self._site, self._outlet.settings, encode(releases[0]), refusal)


def _try(subject: str, value: str, apply: Callable[[str], None]) -> Outcome:
    outcome = Outcome(subject=subject, digest=digest_of(value))
    try:
        apply(value)
    except ValueError as error:
        log.warning("Not applying the cloud's %s: %s", subject, error)
        outcome.problem = str(error)[:MAX_PROBLEM]
    return outcome


def _reading_parts(batch: Batch[Released]) -> Iterator[GatewayMessage]:
    for part in pack(batch.stream, batch.first, batch.releases):
        yield GatewayMessage(batch=part)


def _alert_parts(batch: Batch[ReleasedAlert]) -> Iterator[GatewayMessage]:
    yield GatewayMessage(alerts=pack_alerts(batch.stream, batch.first, batch.releases))
