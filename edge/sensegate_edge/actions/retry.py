"""Gives the messages that were set aside another try."""

from sensegate_edge.agent import Agent
from sensegate_edge.pipeline.pipeline import REJECTS_LOG
from sensegate_edge.readings import Message
from sensegate_edge.store.log import Hole
from sensegate_edge.store.records import REJECTS


async def retry(agent: Agent) -> dict[str, int]:
    """Each leaves the list. One that still cannot be read joins it again, with today's reason."""
    journal = agent.site.journal
    rejects = journal.log(REJECTS_LOG, REJECTS)
    position, end, tried = 0, rejects.head, set[int]()
    failed = 0
    while position < end:
        position, records = rejects.read_with_holes(position, end)
        for record in records:
            position += 1
            if isinstance(record, Hole) or not record.is_message:
                continue
            tried.add(position)
            journal.counters["messages"] -= 1  # it was counted when it first came
            journal.counters["rejected"] -= 1
            # It arrives now, since buckets close on the agent's clock.
            agent.accept(
                Message(record.topic, record.payload.encode("latin-1"), agent.site.clock.now())
            )
            failed += agent.last_refusal is not None
        await agent.commit()
    await journal.erase({REJECTS_LOG: lambda at, _: Hole() if at in tried else None})
    return {"read": len(tried) - failed, "failed": failed}
