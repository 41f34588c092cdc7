"""The running agent: a pipeline, with the loops that commit it and deliver from it."""

import asyncio
import logging
import signal
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, closing, contextmanager
from typing import Any

from sensegate_edge import control
from sensegate_edge.clock import Clock
from sensegate_edge.config import Config
from sensegate_edge.jobs import until_one_ends
from sensegate_edge.outputs import BARREN
from sensegate_edge.pipeline.delivery import Delivery
from sensegate_edge.pipeline.pipeline import REJECTS_LOG, Pipeline
from sensegate_edge.pipeline.release.advice import review
from sensegate_edge.readings import Message
from sensegate_edge.retry import Retry
from sensegate_edge.site import Site
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.lock import exclusive
from sensegate_edge.store.records import REJECTS
from sensegate_models.runtimes import open_runtime

log = logging.getLogger(__name__)

COMMIT_SECONDS = 1.0
# Snapshots only shorten a restart, which reads the journal on from them, so they can be rare.
SNAPSHOT_SECONDS = 900.0
GOODBYE_SECONDS = 2.0
_MOST_UNCOMMITTED_MESSAGES = 4000
_MOST_UNCOMMITTED_BYTES = 4 << 20


class Agent:
    def __init__(self, config: Config, site: Site) -> None:
        self.config = config
        self.site = site
        self.pipeline = Pipeline(config, site)
        self.deliveries: list[Delivery[Any]] = []
        self.is_full = False
        self.last_refusal: str | None = None
        self._rejects = site.journal.log(REJECTS_LOG, REJECTS)
        self._accepted = self._durable = self._uncommitted_bytes = 0
        self._hurried = asyncio.Event()
        self._progress = asyncio.Condition()
        self._next_snapshot = time.monotonic() + SNAPSHOT_SECONDS
        self._saved_at = 0

    def accept(self, message: Message) -> int:
        rejects = self._rejects.head
        self.pipeline.accept(message)
        self.last_refusal = (
            None if rejects == self._rejects.head else self._rejects.uncommitted()[-1].reason
        )
        self._accepted += 1
        self._uncommitted_bytes += len(message.payload)
        if (
            self._accepted - self._durable >= _MOST_UNCOMMITTED_MESSAGES
            or self._uncommitted_bytes >= _MOST_UNCOMMITTED_BYTES
        ):
            self.is_full = True
            self.hurry()
        return self._accepted

    def set_aside(self, message: Message, reason: str) -> None:
        self.site.journal.counters["messages"] += 1
        self.pipeline.reject(message, reason)

    async def room(self) -> None:
        await asyncio.sleep(0)
        while self.is_full:
            await self.committed(self._accepted)

    def hurry(self) -> None:
        self._hurried.set()

    async def committed(self, number: int) -> int:
        async with self._progress:
            await self._progress.wait_for(lambda: self._durable >= number)
        return self._durable

    async def commit(self, snapshots: bool = False) -> None:
        self.pipeline.collect(self.site.clock.now())
        accepted, size = self._accepted, self._uncommitted_bytes
        await self.site.journal.commit(lambda: self.pipeline.save(everything=snapshots))
        if accepted > self._durable:
            self._durable, self.is_full = accepted, False
            self._uncommitted_bytes = max(self._uncommitted_bytes - size, 0)
            async with self._progress:
                self._progress.notify_all()

    async def keep_committing(self) -> None:
        retry = Retry("journal")
        loop = asyncio.get_running_loop()
        while True:
            timer = loop.call_later(COMMIT_SECONDS, self.hurry)
            await self._hurried.wait()
            timer.cancel()
            self._hurried.clear()
            self.pipeline.tick(self.site.clock.now())
            snapshots = time.monotonic() > self._next_snapshot and self._accepted > self._saved_at
            if snapshots:
                self._next_snapshot = time.monotonic() + SNAPSHOT_SECONDS
                self._saved_at = self._accepted
            try:
                await self.commit(snapshots)
            except sqlite3.OperationalError as error:
                await retry.after(error)
            else:
                retry.succeeded()

    async def keep_pace(self) -> None:
        """Let working outputs catch up, so that a fast source cannot push them off the journal."""
        while any(
            delivery.backlog > 2 * _MOST_UNCOMMITTED_MESSAGES and delivery.retry.trouble is None
            for delivery in self.deliveries
        ):
            await asyncio.sleep(0.005)

    async def drain(self, patience: float) -> None:
        """Wait for the outputs to catch up, unless they all stand still for `patience` seconds."""
        await self.commit()
        deadline, last = 0.0, 0
        while backlog := sum(delivery.backlog for delivery in self.deliveries):
            if backlog != last:
                deadline, last = time.monotonic() + patience, backlog
            if time.monotonic() > deadline:
                return
            await asyncio.sleep(0.01)


@contextmanager
def open_agent(config: Config, clock: Clock, kind: type[Agent] = Agent) -> Iterator[Agent]:
    """An agent with its stored state, not yet in touch with anything."""
    with (
        exclusive(config.state_dir),
        closing(Journal(config.state_dir, config.journal)) as journal,
    ):
        runtime = open_runtime(config.runtime)
        site = Site(config.state_dir, config.zone, config.vocabulary, clock, journal, runtime)
        yield kind(config, site)


async def run_agent(
    config: Config,
    clock: Clock,
    feed: Callable[[Agent], Awaitable[None]],
    kind: type[Agent] = Agent,
) -> Agent:
    """Commit and deliver for as long as `feed` runs. Gives the agent, for its final counts."""
    async with AsyncExitStack() as stack:
        agent = stack.enter_context(open_agent(config, clock, kind))
        stack.push_async_callback(agent.commit, snapshots=True)
        for outlet in agent.pipeline.outlets:
            output = outlet.settings.open(agent.site)
            stack.push_async_callback(output.close)
            agent.deliveries += outlet.connect(output)
        deliveries = (delivery.run() for delivery in agent.deliveries)
        await until_one_ends(
            feed(agent), agent.keep_committing(), control.serve(agent), *deliveries
        )
    return agent


async def feed_from_inputs(agent: Agent) -> None:
    """Feed the agent from its config's inputs until SIGTERM or SIGINT."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    for outlet, seen in zip(agent.pipeline.outlets, review(agent.config).outputs, strict=True):
        agent.site.journal.counters[BARREN + outlet.name] = int(bool(seen.releases_nothing))
        if seen.releases_nothing:
            log.warning("output %s can release nothing. %s", outlet.name, seen.releases_nothing)
    inputs = [settings.open(agent.site) for settings in agent.config.input]
    await until_one_ends(stop.wait(), *(source.run(agent) for source in inputs))
    await until_one_ends(agent.drain(GOODBYE_SECONDS), asyncio.sleep(GOODBYE_SECONDS))
