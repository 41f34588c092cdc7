"""Feeds a recording (a file of past messages) through the agent, on the recording's own time.

The messages are sorted by time first, on disk if they are many.
"""

import heapq
import marshal
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import lru_cache
from itertools import chain, islice
from operator import attrgetter
from typing import IO, NamedTuple

from tqdm import tqdm

from sensegate_common.errors import UserError
from sensegate_edge.config import Config
from sensegate_edge.core.clock import RecordedClock
from sensegate_edge.core.readings import NOWHERE, Message, Place
from sensegate_edge.formats.recording import Unreadable
from sensegate_edge.pipeline.delivery.output import Flushable
from sensegate_edge.runtime.agent import Agent
from sensegate_edge.runtime.lifecycle import run_agent

MAX_STALL_SECONDS = 15.0
_MAX_UNCOMMITTED_MESSAGES = 4000
_MAX_SORTED_IN_MEMORY = 20_000
_SPILL_BLOCK_MESSAGES = 100
_by_arrival = attrgetter("arrival")
# marshal takes no subclass of tuple, so a place is spilled to disk as a plain one.
_plain, _place = lru_cache(1024)(tuple), lru_cache(1024)(Place._make)


class ReplayCounts(NamedTuple):
    """What one replay added to the journal's counts."""

    totals: Counter[str]  # by the field of `Totals`
    outputs: dict[str, Counter[str]]  # by output, and then by the field of `OutputCounts`


def _counts(agent: Agent) -> ReplayCounts:
    for runner in agent.pipeline.runners:
        runner.update_counts()
    outputs = {one.name: Counter(one.counts.as_dict()) for one in agent.pipeline.runners}
    return ReplayCounts(Counter(asdict(agent.pipeline.totals)), outputs)


async def replay(config: Config, lines: Iterable[Message | Unreadable]) -> ReplayCounts:
    """Replay messages, and deliver the results. Raises UserError if an output has not taken all."""
    clock, before = RecordedClock(), ReplayCounts(Counter(), {})

    async def feed(agent: Agent) -> None:
        nonlocal before
        before = _counts(agent)
        agent.max_uncommitted = _MAX_UNCOMMITTED_MESSAGES
        with tempfile.TemporaryFile(dir=config.state_dir) as spill:
            # Tables are often sorted by sensor, and the agent's clock cannot go back.
            count, messages = _in_time_order(_readable(lines, agent), spill)
            with tqdm(None, "replaying", count, unit=" messages", disable=None) as progress:
                for message in messages:
                    clock.advance(message.arrival)
                    agent.accept(message)
                    if agent.is_full:
                        progress.update(agent.last_accepted - progress.n)
                        await agent.wait_for_capacity()
                        await agent.wait_for_outputs()
                progress.update(count - progress.n)
        agent.pipeline.raise_due_alerts(clock.now())
        await agent.commit()
        agent.pipeline.close_buckets()
        await agent.drain(MAX_STALL_SECONDS)
        if not any(delivery.backlog for delivery in agent.deliveries):
            for output in agent.outputs:
                if isinstance(output, Flushable):
                    await output.flush()
                    await agent.drain(MAX_STALL_SECONDS)  # which the flush may have added to

    agent = await run_agent(config, clock, feed)
    stuck = {one.name: one.retry.trouble or "no answer" for one in agent.deliveries if one.backlog}
    if stuck:
        raise UserError(
            "; ".join(f"output {name}: {trouble}" for name, trouble in stuck.items())
            + ". Its readings wait in the journal, and the agent's next run delivers them."
        )
    after = _counts(agent)
    outputs = {name: counts - before.outputs[name] for name, counts in after.outputs.items()}
    return ReplayCounts(after.totals - before.totals, outputs)


def _readable(lines: Iterable[Message | Unreadable], agent: Agent) -> Iterator[Message]:
    for line in lines:
        if isinstance(line, Unreadable):
            agent.set_aside(*line)
        else:
            yield line


def _in_time_order(messages: Iterator[Message], spill: IO[bytes]) -> tuple[int, Iterable[Message]]:
    """The number of messages, and the messages by arrival: a stable external merge sort."""
    count = 0
    runs: list[Iterable[Message]] = []
    ends: list[float] = []  # of each run, its first time and its last
    while True:
        run = sorted(islice(messages, _MAX_SORTED_IN_MEMORY), key=_by_arrival)
        count += len(run)
        ends += map(_by_arrival, run[:1] + run[-1:])
        if len(run) < _MAX_SORTED_IN_MEMORY:
            if ends == sorted(ends):
                return count, chain(*runs, run)
            return count, heapq.merge(*runs, run, key=_by_arrival)
        runs.append(_spilled(run, spill))
        del run  # before the next is read


def _spilled(run: list[Message], spill: IO[bytes]) -> Iterator[Message]:
    """Write a run to disk now, and read it back bit by bit later."""
    parts = []
    for start in range(0, len(run), _SPILL_BLOCK_MESSAGES):
        some = run[start : start + _SPILL_BLOCK_MESSAGES]
        columns = (
            [one.topic for one in some],
            [one.payload for one in some],
            [one.arrival for one in some],
            [one.device for one in some],
            [None if one.place is NOWHERE else _plain(one.place) for one in some],
        )
        parts.append((spill.tell(), spill.write(marshal.dumps(columns))))
    spill.flush()
    stored = (marshal.loads(os.pread(spill.fileno(), size, offset)) for offset, size in parts)
    return chain.from_iterable(
        map(Message, *columns, [_place(one) if one else NOWHERE for one in places])
        for *columns, places in stored
    )
