"""The running agent: a pipeline, with the loops that commit it and deliver from it."""

import asyncio
import sqlite3
import time
from collections import deque
from typing import Any
from weakref import WeakSet

from sensegate_edge import heap
from sensegate_edge.config import Config
from sensegate_edge.pipeline.delivery import Delivery
from sensegate_edge.pipeline.pipeline import READINGS_LOG, Pipeline
from sensegate_edge.readings import Message
from sensegate_edge.retry import Retry
from sensegate_edge.site import Site
from sensegate_edge.store.salvage import is_damage, raise_if_suspect
from sensegate_models.runtimes import open_runtime

COMMIT_SECONDS = 2.0  # each commit writes about 15 kB to the flash, however little it holds
# Snapshots only shorten a restart, which reads the journal on from them, so they can be rare.
SNAPSHOT_SECONDS = 900.0
_FLOW_SAMPLES = 50
_MOST_UNCOMMITTED_MESSAGES = 1000
_MOST_UNCOMMITTED_BYTES = 512 << 10  # a commit is read back whole, at several times its size
_MOST_BEHIND = 8000
_GATHER_SECONDS = 0.05  # a time of arrival can be late by this much


class Agent:
    def __init__(self, config: Config, site: Site) -> None:
        heap.keep_small()
        self.config = config
        self.site = site
        self.pipeline = Pipeline(config, site)
        self.deliveries: list[Delivery[Any]] = []
        self.is_full = False
        self.most_uncommitted = _MOST_UNCOMMITTED_MESSAGES
        self.retries: WeakSet[Retry] = WeakSet()
        self.last_arrival: float | None = None
        self.flow = deque([(time.monotonic(), 0)], maxlen=_FLOW_SAMPLES)  # counts, and when
        # Each is a config, and where to say whether it was taken.
        self.reloads: asyncio.Queue[tuple[Config, asyncio.Future[None]]] = asyncio.Queue()
        self.switched = asyncio.Event()
        self.last_refusal: str | None = None
        self.last_accepted = self._durable = self._uncommitted_bytes = 0
        self._hurried = asyncio.Event()
        self._progress = asyncio.Condition()
        self._next_snapshot = 0.0
        self._saved_at = -1
        self._covered = 0  # the readings that stored snapshots have taken in

    @property
    def may_gather(self) -> float:
        outlets = self.pipeline.outlets
        if any(one.stage.sends_at_once and not one.settings.waits_for_commit for one in outlets):
            return 0
        return _GATHER_SECONDS

    def switch_to(self, config: Config) -> None:
        """Hand the journal and every stage's state to a new pipeline, between two messages."""
        journal, runtime = self.site.journal, open_runtime(config.runtime)
        site = Site(
            config.state_dir, config.zone, config.vocabulary, self.site.clock, journal, runtime
        )
        self.pipeline.collect(site.clock.now())
        self.pipeline.save(everything=True)
        with journal.undone_on_failure():
            self.pipeline = Pipeline(config, site)
        self.config, self.site, journal.settings = config, site, config.journal
        self.switched.set()
        self.hurry()

    def accept(self, message: Message) -> int:
        self.last_refusal = self.pipeline.accept(message)
        self.last_accepted += 1
        self.last_arrival = message.arrival
        self._uncommitted_bytes += len(message.payload)
        if (
            self.last_accepted - self._durable >= self.most_uncommitted
            or self._uncommitted_bytes >= _MOST_UNCOMMITTED_BYTES
        ):
            self.is_full = True
            self.hurry()
        return self.last_accepted

    def set_aside(self, message: Message, reason: str) -> None:
        self.site.journal.counters["messages"] += 1
        self.pipeline.reject(message, reason, is_message=False)

    async def room(self) -> None:
        await asyncio.sleep(0)
        while self.is_full:
            await self.committed(self.last_accepted)

    def hurry(self) -> None:
        self._hurried.set()

    async def committed(self, number: int) -> int:
        async with self._progress:
            await self._progress.wait_for(lambda: self._durable >= number)
        return self._durable

    async def commit(self, snapshots: bool = False) -> None:
        self.pipeline.collect(self.site.clock.now())
        accepted, size = self.last_accepted, self._uncommitted_bytes
        head = self.site.journal.counters[f"head/{READINGS_LOG}"]
        await self.site.journal.commit(lambda: self.pipeline.save(everything=snapshots))
        if snapshots:
            self._covered = head
            heap.give_back()
        if accepted > self._durable:
            self._durable, self.is_full = accepted, False
            self._uncommitted_bytes = max(self._uncommitted_bytes - size, 0)
            async with self._progress:
                self._progress.notify_all()

    async def keep_committing(self) -> None:
        self.retries.add(retry := Retry("journal"))
        loop = asyncio.get_running_loop()
        self.hurry()  # so that status knows the outputs from the start
        while True:
            timer = loop.call_later(COMMIT_SECONDS, self.hurry)
            await self._hurried.wait()
            timer.cancel()
            self._hurried.clear()
            if time.monotonic() - self.flow[-1][0] > 1:
                self.flow.append((time.monotonic(), self.last_accepted))
            raise_if_suspect(self.site.state_dir)
            self.pipeline.tick(self.site.clock.now())
            snapshots = (
                time.monotonic() > self._next_snapshot and self.last_accepted > self._saved_at
            )
            if snapshots:
                self._next_snapshot = time.monotonic() + SNAPSHOT_SECONDS
                self._saved_at = self.last_accepted
            try:
                await self.commit(snapshots)
            except sqlite3.OperationalError as error:
                if is_damage(error):
                    raise
                await self.site.journal.free_delivered(READINGS_LOG, self._covered)
                await retry.after(error)
                self.hurry()
            else:
                retry.succeeded()

    async def keep_pace(self) -> None:
        """Let working outputs catch up, so that a fast source cannot push them off the journal."""
        while any(
            delivery.backlog > _MOST_BEHIND and delivery.retry.trouble is None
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
