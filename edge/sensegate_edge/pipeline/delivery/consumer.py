"""Delivers one of the journal's logs to one output, at least once.

A cursor marks how far the output has come in the log. It has a position, which counts records, and
a weight, which counts the readings in them. Each record is redacted by the output's privacy policy
into at most one release. Releases are numbered within a named stream, so that a recipient can drop
those that it gets twice.
"""

import asyncio
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, Generic

from sensegate_common.concurrency import cancel_and_wait, until_one_ends
from sensegate_common.retry import Retry
from sensegate_edge.pipeline.delivery.ledger import Ledger
from sensegate_edge.pipeline.delivery.output import Paced, Streaming
from sensegate_edge.pipeline.delivery.refusals import RefusalTracker
from sensegate_edge.pipeline.delivery.sender import Sender
from sensegate_edge.pipeline.delivery.streaming import stream
from sensegate_edge.store.cursors import PAUSED, UNSET, Cursor, Cursors
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.log import Hole, Log, Record

MAX_IN_ORDER_BACKLOG = 20_000  # records; after an outage, live readings may overtake a longer one
MAX_BATCH = 5000
_MAX_FINAL_BATCH_SECONDS = 0.5


class Delivery(Generic[Record]):
    """Reads a log from a cursor, redacts the records, and sends the releases.

    Args:
        name: The output's name.
        stream_prefix: The start of the name of each stream of numbered releases.
        set_aside: Keeps a record or release that cannot be delivered, with the reason.
        redact: Makes at most one release of each record. It is given the position before the first.
        waits_for_commit: Send only what is committed.
        live_first: After an outage, give a long backlog a cursor of its own, and send new
            records between its batches.
    """

    streaming: Streaming | None = None  # set if records may go before their commit
    paced: Paced | None = None  # set if a batch must wait for its turn

    def __init__(
        self,
        name: str,
        stream_prefix: str,
        journal: Journal,
        log: Log[Record],
        set_aside: Callable[[Any, str], None],
        redact: Callable[[int, Sequence[Record]], Sequence[Any]] = lambda _, records: records,
        waits_for_commit: bool = True,
        live_first: bool = False,
    ) -> None:
        self.name = name
        self.log = log
        self.retry = Retry(f"output {name}")
        self.cursors = cursors = Cursors(journal.counters, log.name, name)
        self._ledger = journal.counters.get(Ledger, name)
        self._stream_prefix = stream_prefix
        self._journal = journal
        self.sender = Sender(log, self._ledger, self.retry, set_aside, redact)
        self._waits_for_commit = waits_for_commit
        self._live_first = live_first
        self._job: asyncio.Task[None] | None = None
        self._is_stopping = False
        self._was_away = True
        self.is_draining = asyncio.Event()  # once it is set, no batch waits for its turn
        # A new output starts with what comes next. Earlier readings were not meant for it.
        if cursors.live.position == UNSET or cursors.live.position > log.head:
            cursors.move(log.head, log.weight)
        if cursors.behind.position >= 0 and cursors.behind.weight == UNSET:
            cursors.split.weight = log.weight_at(cursors.split.position)
        for cursor in (cursors.live, cursors.behind):
            if cursor.position >= 0 and cursor.weight == UNSET:  # in a journal of format 1
                lost = log.read_with_holes(cursor.position, log.head)[0] - cursor.position
                cursor.weight = log.weight_at(cursor.position) - lost

    @property
    def backlog(self) -> int:
        """The number of records that wait."""
        return self.cursors.records_waiting(self.log.head)

    @property
    def readings_waiting(self) -> int:
        """The readings in the records that wait."""
        return self.cursors.weight_waiting(self.log.weight)

    @property
    def position(self) -> int:
        """Everything up to here has been dealt with."""
        return self.cursors.oldest(self.log.head)

    @property
    def has_work(self) -> bool:
        """Whether a record could be sent now."""
        return self.position < self._end

    def interrupt(self) -> None:
        """Abandon the batch that is being sent, and read it again."""
        self.sender.is_interrupted = True
        if self._job:
            self._job.cancel()

    def renumber(self) -> None:
        """Start new streams, since a new policy may renumber releases that were already sent."""
        self.cursors.split.generation += 2
        self.interrupt()

    def move_to(self, position: int, weight: int = UNSET) -> None:
        """Put the cursor at a position. `weight` is the number of readings up to there."""
        self.renumber()
        self.cursors.move(position, weight)
        self.sender.tracker = RefusalTracker()

    def drop_backlog(self, pause: bool = False) -> None:
        """Count what waits as dropped. Then go on from the log's end, or else pause."""
        self._ledger.dropped += self.readings_waiting
        self.move_to(PAUSED if pause else self.log.head, self.log.weight)

    def resume(self) -> None:
        """If paused, go on from the log's end."""
        if self.cursors.live.position == PAUSED:
            self.drop_backlog()

    async def run(self) -> None:
        """Deliver until cancelled."""
        while True:
            self.sender.is_interrupted = self._is_stopping = False
            self._job = job = asyncio.create_task(self._follow())
            try:
                await asyncio.wait([job])
            finally:
                self._is_stopping = True
                try:
                    if self.sender.is_sending:  # a batch that is abandoned is sent again later
                        await asyncio.wait([job], timeout=_MAX_FINAL_BATCH_SECONDS)
                finally:
                    self.sender.is_interrupted = True
                    await cancel_and_wait([job])
            if not job.cancelled():
                job.result()

    @property
    def _end(self) -> int:
        return self.log.durable if self._waits_for_commit else self.log.head

    async def _follow(self) -> None:
        live, behind = self.cursors.live, self.cursors.behind
        if live.position == PAUSED:
            await asyncio.Future()  # until interrupted
        while not (self.sender.is_interrupted or self._is_stopping):
            self.sender.steps += 1
            if self.paced and self.has_work:
                await until_one_ends(self.paced.wait_for_turn(), self.is_draining.wait())
            end = self._end
            is_live, is_behind = live.position < end, behind.position >= 0
            try:
                if self.streaming and not is_behind and self._keeps_up():
                    await stream(self.streaming, self.log, self.cursors, self.sender)
                    is_live, end = True, self._end  # what ended the stream goes in a batch
                # Where order matters, a backlog that an earlier config left behind goes first.
                if (
                    is_live
                    and (self._live_first or not is_behind)
                    and not self.sender.is_interrupted
                ):
                    await self._send_next(live, end)
                if is_behind and not self.sender.is_interrupted:
                    await self._catch_up()
            except OSError as error:
                self._was_away = True
                await self.retry.after(error)
                continue
            if not is_live and not is_behind:
                await self.log.changed(by_commit=self._waits_for_commit)
            elif self._was_away and not self.sender.is_interrupted:
                self._was_away = False
                if self._live_first and not is_behind and self.backlog > MAX_IN_ORDER_BACKLOG:
                    self._leave_backlog_behind()

    def _keeps_up(self) -> bool:
        """Whether the output is working, and the records that it needs are still in memory."""
        position = self.cursors.live.position
        in_memory = position == self.log.head or bool(self.log.in_memory(position))
        return in_memory and not self._was_away

    def _leave_backlog_behind(self) -> None:
        """Give the backlog a cursor of its own, and move the live cursor to the log's end.

        The backlog keeps its stream, some of which may have arrived. New records get a new one.
        """
        live, behind, split = self.cursors.live, self.cursors.behind, self.cursors.split
        behind.position, behind.weight, behind.number = live.position, live.weight, live.number
        # What follows the split is committed no sooner than the split, so it is never renumbered.
        split.position = live.position = self.log.head
        split.weight = live.weight = self.log.weight
        split.generation += 1
        self._journal.copy_counters()

    async def _catch_up(self) -> None:
        """Send the next batch of the backlog that was left behind."""
        behind, split = self.cursors.behind, self.cursors.split
        if behind.position >= split.position:
            behind.position = PAUSED
        elif behind.position < self.log.durable:
            await self._send_next(behind, min(split.position, self.log.durable))
        else:
            await self.log.changed()

    async def _send_next(self, cursor: Cursor, end: int) -> None:
        """Send the next batch after a cursor. Records that are gone count as dropped."""
        start, records = self.log.read_with_holes(cursor.position, end)
        while self.paced and len(records) < MAX_BATCH:  # each batch takes a turn, so fill it
            before, more = self.log.read_with_holes(start + len(records), end)
            if not more or before != start + len(records):
                break
            records += more
        is_behind = cursor is self.cursors.behind
        if lost := min(start, end) - cursor.position:
            weight = self.log.weight_at(start)
            weight = min(weight, self.cursors.split.weight) if is_behind else weight
            self._ledger.dropped += weight - cursor.weight
            cursor.number += lost  # some may have been sent, so their numbers are not used again
            cursor.position, cursor.weight = cursor.position + lost, weight
        # A stream for each start of the agent: a journal that was restored or salvaged has
        # forgotten numbers that the recipient has seen, and must not give them to new readings.
        generation = self.cursors.split.generation - is_behind
        name = f"{self._stream_prefix}.{self.log.run_of(start + 1):x}.{generation}"
        for kind, alike in groupby(records[:MAX_BATCH], type):
            run: list[Any] = list(alike)
            if kind is Hole:  # it keeps its number, so that those after it keep theirs
                self.sender.advance(cursor, run, (), {})
                cursor.number += sum(hole.was_for(self.name) for hole in run)
            else:
                await self.sender.deliver(cursor, name, run, end)
        if start < self.log.durable - MAX_BATCH:
            await asyncio.sleep(0)  # a long backlog that a policy withholds must not block the loop
