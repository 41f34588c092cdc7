"""Carries one log to one output, at least once, and remembers how far it has come."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, Generic

from sensegate_edge.jobs import until_one_ends
from sensegate_edge.outputs import Batch, Streaming
from sensegate_edge.readings import Released
from sensegate_edge.retry import Retry
from sensegate_edge.store.cursors import BEHIND, PAUSED, backlog_of, move_cursor, position_of
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.log import Hole, Log, Record

# After an outage, a backlog longer than this drains behind the live readings.
LONG_BACKLOG = 20_000
_LARGEST_BATCH = 5000
_LAST_ANSWERS_SECONDS = 1


class Delivery(Generic[Record]):
    """It has two lanes, each with a cursor and its own numbers: live, and behind."""

    send: Callable[[Batch[Any]], Awaitable[None]]  # set before `run`
    streaming: Streaming | None = None  # if records may go before their commit

    def __init__(
        self,
        name: str,
        stream: str,
        journal: Journal,
        log: Log[Record],
        cut: Callable[[int, Sequence[Record]], Sequence[Any]] = lambda _, records: records,
        waits_for_commit: bool = True,
        live_first: bool = False,
    ) -> None:
        """`cut` makes releases of the records that follow a position."""
        self.name = name
        self.log = log
        self.retry = Retry(f"output {name}")
        self._stream = stream
        self._journal = journal
        self._counters = counters = journal.counters
        self._cut = cut
        self._waits_for_commit = waits_for_commit
        self._live_first = live_first
        self._job: asyncio.Task[None] | None = None
        self._interrupted = False
        self._was_away = True
        # Releases are numbered apart from the log, whose gaps would show what a policy withheld.
        self._cursor, self._number, self._generation, self._split = (
            f"{kind}/{log.name}/{name}" for kind in ("cursor", "number", "generation", "split")
        )
        # A new output starts with what comes next. Earlier readings were not meant for it.
        # A live output can run ahead of the last commit, and so ahead of the log after a crash.
        counters[self._cursor] = min(counters.get(self._cursor, log.head), log.head)

    @property
    def backlog(self) -> int:
        return backlog_of(self._counters, self.log.name, self.name, self.log.head)

    @property
    def position(self) -> int:
        """Everything up to here has been dealt with."""
        return position_of(self._counters, self.log.name, self.name, self.log.head)

    def interrupt(self) -> None:
        """Give up the batch in hand, which may wait long for its recipient, and read it anew."""
        self._interrupted = True
        if self._job:
            self._job.cancel()

    def renumber(self) -> None:
        """The backlog will be cut differently. Some may have been sent, so use fresh streams."""
        self._counters[self._generation] += 2
        self.interrupt()

    def move_to(self, position: int) -> None:
        self.renumber()
        move_cursor(self._counters, self.log.name, self.name, position)

    def skip_backlog(self, pause: bool = False) -> None:
        self.move_to(PAUSED if pause else self.log.head)

    def resume(self) -> None:
        if self._counters[self._cursor] == PAUSED:
            self.skip_backlog()

    async def run(self) -> None:
        while True:
            self._interrupted = False
            self._job = job = asyncio.create_task(self._follow())
            try:
                await asyncio.wait([job])
            finally:
                job.cancel()
                await asyncio.wait([job])
            if not job.cancelled():
                job.result()

    async def _follow(self) -> None:
        counters, behind = self._counters, self._cursor + BEHIND
        if counters[self._cursor] == PAUSED:
            await asyncio.Future()  # until interrupted
        while not self._interrupted:
            until = self.log.durable if self._waits_for_commit else self.log.head
            is_live, is_behind = counters[self._cursor] < until, counters.get(behind, PAUSED) >= 0
            try:
                if self.streaming and not is_behind and self._keeps_up():
                    await self._stream_to(self.streaming)
                    continue
                if is_live:
                    await self._send_next("", until)
                if is_behind and not self._interrupted:
                    await self._catch_up()
            except OSError as error:
                self._was_away = True
                await self.retry.after(error)
                continue
            if not is_live and not is_behind:
                await self.log.changed(by_commit=self._waits_for_commit)
            elif self._was_away and not self._interrupted:
                self._was_away = False
                if self._live_first and not is_behind and self.backlog > LONG_BACKLOG:
                    self._leave_backlog_behind()

    def _keeps_up(self) -> bool:
        position = self._counters[self._cursor]
        at_hand = position == self.log.head or bool(self.log.in_memory(position))
        return at_hand and not self._was_away

    async def _stream_to(self, output: Streaming) -> None:
        """Send records as they come, and move the cursor as answers do, until it falls behind."""
        counters, log, any_sent = self._counters, self.log, asyncio.Event()
        generation = counters[self._generation]
        # What the output gave, the position reached, and the releases.
        unconfirmed: list[tuple[list[Any], int, Sequence[Any]]] = []

        async def keep_sending() -> None:
            position = counters[self._cursor]
            while not self._interrupted:
                if position == log.head:
                    await log.changed()
                elif records := log.in_memory(position):
                    releases = self._cut(position, records)
                    position += len(records)
                    unconfirmed.append((await output.send(releases), position, releases))
                    any_sent.set()
                else:
                    return

        async def confirm() -> None:
            if steps := unconfirmed[:]:
                await output.confirm([one for sent, _, _ in steps for one in sent])
                del unconfirmed[: len(steps)]
                if counters[self._generation] == generation:  # or else the cursor was moved
                    counters[self._cursor] = steps[-1][1]
                    self._count(self._number, [one for _, _, cut in steps for one in cut])

        async def keep_confirming() -> None:
            while await any_sent.wait():
                any_sent.clear()
                await confirm()

        try:
            await until_one_ends(keep_sending(), keep_confirming())
            await confirm()
        except asyncio.CancelledError:
            with suppress(OSError):  # settle up, or these would go again after a reload
                async with asyncio.timeout(_LAST_ANSWERS_SECONDS):
                    await confirm()
            raise

    def _count(self, number: str, releases: Sequence[Any]) -> None:
        self._counters[number] += len(releases)
        if releases and isinstance(releases[0], Released):
            self._counters[f"released/{self.name}"] += sum([len(one.values) for one in releases])

    def _leave_backlog_behind(self) -> None:
        """The backlog keeps its stream, some of which may have arrived. Live gets a new one."""
        counters = self._counters
        for name in (self._cursor, self._number):
            counters[name + BEHIND] = counters[name]
        # What follows the split is committed no sooner than the split, so it is never renumbered.
        counters[self._split] = counters[self._cursor] = self.log.head
        counters[self._generation] += 1
        self._journal.copy_counters()

    async def _catch_up(self) -> None:
        counters, behind = self._counters, self._cursor + BEHIND
        split = counters[self._split]
        if counters[behind] >= split:
            counters[behind] = PAUSED
        elif counters[behind] < self.log.durable:
            await self._send_next(BEHIND, min(split, self.log.durable))
        else:
            await self.log.changed()

    async def _send_next(self, lane: str, until: int) -> None:
        counters, cursor, number = self._counters, self._cursor + lane, self._number + lane
        start, records = self.log.read_with_holes(counters[cursor], until)
        if dropped := min(start, until) - counters[cursor]:
            counters[f"dropped/{self.name}"] += dropped
            counters[number] += dropped  # some may have been sent; never reuse their numbers
            counters[cursor] += dropped
        # A stream for each start of the agent: a journal that was restored or salvaged has
        # forgotten numbers that the recipient has seen, and must not give them to new readings.
        generation = counters[self._generation] - bool(lane)
        stream = f"{self._stream}.{self.log.run_of(start + 1):x}.{generation}"
        for kind, alike in groupby(records[:_LARGEST_BATCH], type):
            run: list[Any] = list(alike)
            if kind is Hole:  # it keeps its number, so that those after it keep theirs
                counters[number] += sum(hole.was_for(self.name) for hole in run)
            elif releases := self._cut(counters[cursor], run):
                await self.send(Batch(stream, counters[number] + 1, releases))
                if self._interrupted:  # by the output itself, as it wrote
                    return
                self.retry.succeeded()
                self._count(number, releases)
            counters[cursor] += len(run)
        if start < self.log.durable - _LARGEST_BATCH:
            # A long backlog that a policy withholds must not stall the agent.
            await asyncio.sleep(0)
