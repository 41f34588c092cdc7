"""Pairs each alert's raising with its clearing, for the pages that list alerts."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from sensegate_common.alerts.kinds import GATEWAY_FAULTS, Meaning
from sensegate_common.alerts.wording import meaning_of
from sensegate_common.web.formatting import format_place, format_quantity
from sensegate_edge.core.alerts import Alert
from sensegate_edge.pipeline.alerts.registry import CLOSED_BY_HAND
from sensegate_edge.runtime.agent import Agent
from sensegate_edge.store.alert_history import begins_with, read_incidents

MAX_RECORDS = 4000  # raisings and clearings that are read for one page


class AlertRow(NamedTuple):
    """One alert. `began` is None if its raising is no longer kept, and `ended` while it is open."""

    handle: str
    alert: Alert
    began: float | None
    ended: float | None = None
    ending: str | None = None  # why it ended, unless its cause simply went away
    acknowledged: float | None = None
    silenced_until: float | None = None

    @property
    def meaning(self) -> Meaning:
        """What it says, and what to do about it."""
        return meaning_of(self.alert._asdict())

    @property
    def name(self) -> str:
        """Its rule's name, or else its kind."""
        return (self.alert.rule or self.alert.kind).replace("_", " ")

    @property
    def state(self) -> str:
        """One of open, cleared and closed."""
        if self.ended is None:
            return "open"
        return "closed" if self.ending == CLOSED_BY_HAND else "cleared"

    @property
    def is_about_gateway(self) -> bool:
        """Whether its `device` is a part of the gateway."""
        return self.alert.kind in GATEWAY_FAULTS

    def shown(self) -> Iterable[str | None]:
        """The texts that a search looks in."""
        alert = self.alert
        return (
            *(alert.device, alert.topic, format_place(*alert.place), self.name, alert.reason),
            *(format_quantity(alert.attribute, alert.channel), self.state, self.handle),
            "acknowledged" if self.acknowledged else None,
            "silenced" if self.silenced_until else None,
        )


def open_alerts(agent: Agent, having: str = "") -> list[AlertRow]:
    """The open alerts whose device or handle begins with `having`, newest first."""
    registry = agent.pipeline.alerts
    rows = (
        AlertRow(
            one.handle,
            one.alert,
            one.alert.time,
            acknowledged=registry.acknowledged.get(one.handle),
            silenced_until=registry.silenced_until(one.alert),
        )
        for one in registry.open.values()
        if begins_with(one, having)
    )
    return sorted(rows, key=lambda row: -row.alert.time)


async def ended_alerts(agent: Agent, having: str = "") -> list[AlertRow]:
    """The same of those that have ended, among the newest `MAX_RECORDS` records that match."""
    log, state_dir = agent.pipeline.alerts.log, agent.context.state_dir
    unsaved = [one for one in log.in_memory(log.durable) if begins_with(one, having)]
    still_open = agent.pipeline.alerts.open_handles()

    def rows() -> list[AlertRow]:
        records = [*reversed(unsaved), *read_incidents(state_dir, log.name, MAX_RECORDS, having)]
        raised = {one.handle: one.alert for one in records if one.alert.state == "raised"}
        found = {}
        for end, handle, _ in records:
            if end.state == "cleared" and handle not in still_open:
                start = raised.get(handle)
                ending = end.reason if end.reason != (start or end).reason else None
                alert = end._replace(reason=(start or end).reason)
                found[handle] = AlertRow(handle, alert, start and start.time, end.time, ending)
        return sorted(found.values(), key=lambda row: -row.alert.time)

    return await asyncio.to_thread(rows)
