"""The `save` action: commits every stage's snapshot, so that a backup holds the latest."""

from sensegate_edge.runtime.agent import Agent


async def save_snapshots(agent: Agent) -> None:
    """Return once they are on disk."""
    await agent.commit(snapshots=True)
