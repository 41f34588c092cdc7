"""The action behind `sensegate-edge rejected --replay`: tries again what was set aside.

Unreadable messages go through the pipeline again. Releases (outgoing readings) that a recipient
refused are queued for their output again.
"""

from sensegate_edge.core.readings import Message
from sensegate_edge.runtime.agent import Agent
from sensegate_edge.store.log import Hole


async def replay_rejected(agent: Agent) -> dict[str, int]:
    """Each one that is tried leaves the list. If it fails again, it rejoins with the new reason.

    Returns how many messages were read and failed, and how many releases were queued.
    """
    rejects, totals = agent.pipeline.rejects.log, agent.pipeline.totals
    position, end, tried = 0, rejects.head, set[int]()
    messages, queued, refusals = 0, 0, list[str]()
    while position < end:
        position, records = rejects.read_with_holes(position, end)
        for record in records:
            position += 1
            if isinstance(record, Hole):
                continue
            runner = agent.pipeline.runners_by_name.get(record.output or "")
            if record.is_message:
                totals.messages -= 1  # it was counted when it first came
                payload, now = record.payload_bytes, agent.context.clock.now()
                # It arrives now, since buckets close on the agent's clock.
                message = Message(record.topic, payload, now, sent_after=record.arrival)
                agent.accept(message, refusals.append)
                messages += 1
            elif runner and runner.send_again(record):
                totals.refused -= 1
                queued += 1
            else:
                continue
            totals.rejected -= 1
            tried.add(position)
        await agent.commit()
    await agent.context.journal.erase({rejects.name: lambda at, _: Hole() if at in tried else None})
    return {"read": messages - len(refusals), "failed": len(refusals), "queued": queued}
