"""The `alerts` action: lists alerts with their real devices, which a policy may hide elsewhere."""

from typing import Any

from sensegate_common.errors import UserError
from sensegate_edge.core.alerts import Incident
from sensegate_edge.core.timestamps import format_time
from sensegate_edge.pipeline.alerts.registry import CLOSED_BY_HAND, AlertRegistry
from sensegate_edge.runtime.agent import Agent


def list_alerts(agent: Agent, handle: str | None = None, last: int = 100) -> list[dict[str, Any]]:
    """A row for each alert that is open, or among the `last` raisings and clearings.

    With a `handle`, which is an alert's opaque id or the start of one, only the alerts that have
    it.
    """
    registry = agent.pipeline.alerts
    wanted = (handle or "").strip().lower()
    groups = registry.log.since(0 if wanted else max(registry.log.head - last, 0))
    rows: dict[str, dict[str, Any]] = {}
    for incidents in (list(registry.open.values()), *groups):
        for incident in incidents:
            if incident.handle.startswith(wanted):
                row = rows.setdefault(incident.handle, _row(incident, registry))
                row["closed"] |= incident.alert.reason == CLOSED_BY_HAND
                row[incident.alert.state] = format_time(incident.alert.time)
    still_open = registry.open_handles()
    for row in rows.values():
        row["open"] = row["handle"] in still_open
    if wanted and not rows:
        raise UserError(
            f"No alert has the handle {handle}. It may be another gateway's, erased, or older "
            "than the journal keeps."
        )
    return sorted(rows.values(), key=lambda row: (row["open"], row["raised"] or row["cleared"]))


def explain_alerts(
    agent: Agent, handle: str | None = None, last: int = 100
) -> list[dict[str, Any]]:
    """As `list_alerts`. The newest alert on each distrusted stream also has its `evidence`."""
    rows, explained = list_alerts(agent, handle, last), set()
    for row in reversed(rows):
        row["evidence"] = []
        stream = row["device"], row["attribute"], row["channel"]
        if row["kind"] != "untrusted" or stream in explained:
            continue
        explained.add(stream)
        for quantity, findings in agent.pipeline.scorer.evidence(row["device"]).items():
            if quantity[:2] == stream[1:]:
                row["evidence"] += [finding.as_row(quantity.unit) for finding in findings]
    return rows


def _row(incident: Incident, registry: AlertRegistry) -> dict[str, Any]:
    alert = incident.alert
    acknowledged, until = registry.acknowledged.get(incident.handle), registry.silenced_until(alert)
    return {
        "handle": incident.handle,
        "kind": alert.kind,
        "rule": alert.rule,
        "raised": None,
        "cleared": None,
        "closed": False,
        "acknowledged": acknowledged and format_time(acknowledged),
        "silenced_until": until and format_time(until),
        "device": alert.device,
        "topic": alert.topic,
        **alert.place._asdict(),
        "attribute": alert.attribute,
        "channel": alert.channel,
        "reason": alert.reason,
    }
