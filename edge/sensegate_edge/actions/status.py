"""What only a running agent knows."""

import time
from typing import Any

from sensegate_edge.actions.alerts import list_alerts
from sensegate_edge.agent import Agent
from sensegate_edge.times import format_time


def live_status(agent: Agent) -> dict[str, Any]:
    then, accepted = agent.flow[0]
    retries = [*agent.retries, *(one.retry for one in agent.deliveries)]
    return {
        "messages_a_minute": round(
            (agent.last_accepted - accepted) / (time.monotonic() - then) * 60, 1
        ),
        "last_message": agent.last_arrival and format_time(agent.last_arrival),
        "troubles": sorted({f"{one.subject}: {one.trouble}" for one in retries if one.trouble}),
        "alerts": [alert for alert in list_alerts(agent, last=0) if alert["open"]],
    }
