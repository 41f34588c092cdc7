"""The actions that acknowledge, silence and close alerts. Each returns how many it has changed.

Each takes some handles (opaque ids of alerts) or their starts. With none, it means every alert.
"""

from collections.abc import Iterable, Sequence
from itertools import chain

from sensegate_common.errors import UserError
from sensegate_edge.core.alerts import Incident
from sensegate_edge.pipeline.alerts.registry import EVERY_ALERT
from sensegate_edge.runtime.agent import Agent


async def acknowledge(agent: Agent, handles: Sequence[str]) -> int:
    """Note that a person is dealing with open alerts."""
    incidents = _open_incidents(agent, handles)
    agent.pipeline.alerts.acknowledge(incidents, agent.context.clock.now())
    await agent.commit()
    return len(incidents)


async def close(agent: Agent, handles: Sequence[str]) -> int:
    """Clear open alerts, and keep them from being raised again while their cause lasts."""
    incidents, now = _open_incidents(agent, handles), agent.context.clock.now()
    agent.pipeline.alert_dispatcher.close(incidents, now)
    await agent.commit()
    return len(incidents)


async def silence(agent: Agent, handles: Sequence[str], seconds: float) -> int:
    """Begin silences, or with 0 seconds end them."""
    registry, now = agent.pipeline.alerts, agent.context.clock.now()
    if handles:
        # An alert that comes and goes may be cleared just now.
        known = chain(registry.open.values(), *registry.log.since(0))
        subjects = {registry.subject_of(one.alert) for one in _find(known, handles, "alert")}
    else:
        subjects = {EVERY_ALERT} if seconds else set(registry.silences)
    if not seconds and not (subjects := subjects & registry.silences.keys()):
        wider = " To end every silence, give --all." if registry.silences else ""
        raise UserError(f"There is no such silence.{wider}")
    registry.silence(subjects, now + seconds)
    agent.pipeline.alert_dispatcher.end_silences(now)
    await agent.commit()
    return len(subjects)


def _open_incidents(agent: Agent, handles: Sequence[str]) -> list[Incident]:
    incidents = list(agent.pipeline.alerts.open.values())
    return _find(incidents, handles, "open alert") if handles else incidents


def _find(incidents: Iterable[Incident], handles: Sequence[str], noun: str) -> list[Incident]:
    """The incident of each handle. Raises UserError unless each has exactly one."""
    by_handle, found = {one.handle: one for one in incidents}, {}
    for given in handles:
        start = given.strip().lower()
        matching = [start] if start in by_handle else [h for h in by_handle if h.startswith(start)]
        if not (start and matching):
            raise UserError(f"No {noun} has the handle {given!r}. See: sensegate-edge alerts")
        if len(matching) > 1:
            raise UserError(f"Several handles begin with {given!r}. Give more of it.")
        found[matching[0]] = by_handle[matching[0]]
    return list(found.values())
