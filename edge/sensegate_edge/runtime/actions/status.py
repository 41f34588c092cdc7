"""The `status` action: the message rate, failures and open alerts of a running agent."""

import time
from typing import Any

from sensegate_edge.core.timestamps import format_time
from sensegate_edge.pipeline.alerts.registry import EVERY_ALERT
from sensegate_edge.runtime.actions.list_alerts import list_alerts
from sensegate_edge.runtime.actions.list_fields import doubtful_fields
from sensegate_edge.runtime.agent import Agent
from sensegate_edge.runtime.health import failing_inputs


def live_status(agent: Agent) -> dict[str, Any]:
    """The part of `sensegate-edge status` that is not in the journal."""
    then, accepted = agent.rate_history[0]
    return {
        "messages_a_minute": round(
            (agent.last_accepted - accepted) / (time.monotonic() - then) * 60, 1
        ),
        "last_message": agent.last_arrival and format_time(agent.last_arrival),
        "troubles": current_troubles(agent),
        "polled_devices": {
            one.device_address: one.retry.trouble
            for one in agent.inputs
            if one.device_address and (one.retry.trouble or one.has_answered)
        },
        "warnings": current_warnings(agent),
        "doubtful_fields": doubtful_fields(agent),
        "alerts": [alert for alert in list_alerts(agent, last=0) if alert["open"]],
    }


def current_troubles(agent: Agent) -> list[str]:
    """Each input, output or journal that is failing just now, with the cause."""
    retries = [agent.commit_retry, *(one.retry for one in agent.deliveries)]
    failing = {*failing_inputs(agent), *((one.subject, one.trouble) for one in retries)}
    return sorted(f"{subject}: {trouble}" for subject, trouble in failing if trouble)


def current_warnings(agent: Agent) -> list[str]:
    """What the operator should know, although everything works."""
    warnings = [f"{one.retry.subject}: {one.warning}" for one in agent.inputs if one.warning]
    if doubt := agent.pipeline.timing.doubt:
        warnings.append(f"The gateway's clock is in doubt, because {doubt}.")
    if count := agent.pipeline.scorer.unmodelled_streams():
        warnings.append(
            f"{count:,} streams get only the instant checks. Raise trust.max_modelled_streams."
        )
    if silences := agent.pipeline.alerts.silences:
        which = "All alerts are" if EVERY_ALERT in silences else "Some alerts are"
        until = format_time(silences.get(EVERY_ALERT) or max(silences.values()))
        warnings.append(f"{which} silenced until {until}.")
    return sorted(warnings)
