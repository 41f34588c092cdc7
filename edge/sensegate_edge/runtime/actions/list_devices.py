"""The `devices` action: lists the devices that the gateway has heard."""

from sensegate_edge.runtime.agent import Agent


def list_devices(agent: Agent) -> list[tuple[str, str, list[str | None]]]:
    """Each device's name, last topic and place."""
    return [(name, topic, list(place)) for name, topic, place in agent.pipeline.scorer.origins()]
