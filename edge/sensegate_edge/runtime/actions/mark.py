"""The agent's side of `sensegate-edge mark`: tells the trust model that readings were good or bad.

The label covers a span of time in one stream, which is one attribute and channel of a device.
"""

from sensegate_common.errors import UserError
from sensegate_edge.runtime.agent import Agent
from sensegate_models.attributes.vocabulary import DERIVED


async def mark(
    agent: Agent,
    device: str,
    start: float,
    faulty: bool,
    end: float | None = None,
    attribute: str | None = None,
    channel: str | None = None,
) -> dict[str, int]:
    """Label the span. Returns how many windows were marked, and how many like them it spread to.

    A device's traffic has no windows, so marking it returns no counts.
    """
    scorer, now = agent.pipeline.scorer, agent.context.clock.now()
    end = now if end is None else end
    if end <= start:
        raise UserError("The span ends before it starts. Check --from and --to.")
    followed = scorer.quantities(device)
    if attribute in DERIVED or not (attribute or followed):
        tasks = agent.pipeline.tasks.values()
        if not faulty and end >= now and any(task.mark_good(device, start, now) for task in tasks):
            agent.pipeline.collect(now)
            await agent.commit(snapshots=True)
            return {}
    if attribute in DERIVED:
        raise UserError(
            "Traffic can only be marked good, with no --to, for a device that has flows. "
            f"Check the spelling of {device!r}."
        )
    if not followed:
        raise UserError(f"The trust model follows no device named {device!r}. Check its spelling.")
    chosen = [
        one
        for one in followed
        if attribute in (None, one.attribute) and channel in (None, one.channel)
    ]
    if len(chosen) > 1:
        chosen = [one for one in chosen if one.channel is None]
    if len(chosen) != 1:
        choices = (
            f"--attribute {one.attribute}" + (f" --channel {one.channel}" if one.channel else "")
            for one in followed
        )
        raise UserError(f"Say which stream of {device!r} to mark: {', or '.join(choices)}.")
    marked, reached = scorer.mark(device, chosen[0], start, end, faulty)
    if not marked:
        raise UserError(
            "The span holds no window with readings. The gateway remembers the last seven days, "
            "in two-hour windows that have closed."
        )
    agent.pipeline.tick(now)  # passes on an alert that the mark has cleared
    await agent.commit(snapshots=True)
    return {"marked": marked, "reached": reached}
