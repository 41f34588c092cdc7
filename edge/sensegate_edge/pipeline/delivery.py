"""Carries one log to one output, at least once, and remembers how far it has come."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby
from typing import Any, Generic

from sensegate_edge.outputs import Batch
from sensegate_edge.readings import Released
from sensegate_edge.retry import Retry
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.log import Hole, Log, Record

_LARGEST_BATCH = 5000
_PAUSED = -1


class Delivery(Generic[Record]):
    send: Callable[[Batch[Any]], Awaitable[None]]  # set before `run`

    def __init__(
        self,
        name: str,
        stream: str,
        journal: Journal,
        log: Log[Record],
        cut: Callable[[int, Sequence[Record]], Sequence[Any]] = lambda _, records: records,
        waits_for_commit: bool = True,
    ) -> None:
        """`cut` makes releases of the records that follow a position."""
        self.name = name
        self.log = log
        self.retry = Retry(f"output {name}")
        self._stream = stream
        self._counters = journal.counters
        self._cut = cut
        self._waits_for_commit = waits_for_commit
        self._job: asyncio.Task[None] | None = None
        self._interrupted = False
        self._cursor = cursor_name(log.name, name)
        # Releases are numbered apart from the log, whose gaps would show what a policy withheld.
        self._number = f"number/{log.name}/{name}"
        # A new output starts with what comes next. Earlier readings were not meant for it.
        # A live output can run ahead of the last commit, and so ahead of the log after a crash.
        self._counters[self._cursor] = min(self._counters.get(self._cursor, log.head), log.head)

    @property
    def backlog(self) -> int:
        cursor = self._counters[self._cursor]
        return 0 if cursor == _PAUSED else self.log.head - cursor

    def interrupt(self) -> None:
        """Give up the batch in hand, which may wait long for its recipient, and read it anew."""
        self._interrupted = True
        if self._job:
            self._job.cancel()

    def renumber(self) -> None:
        """The backlog will be cut differently. Some may have been sent, so use fresh numbers."""
        self._counters[self._number] += self.backlog
        self.interrupt()

    def skip_backlog(self, pause: bool = False) -> None:
        self.renumber()
        self._counters[self._cursor] = _PAUSED if pause else self.log.head

    def resume(self) -> None:
        if self._counters[self._cursor] == _PAUSED:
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
        if self._counters[self._cursor] == _PAUSED:
            await asyncio.Future()  # until interrupted
        while not self._interrupted:
            until = self.log.durable if self._waits_for_commit else self.log.head
            if self._counters[self._cursor] >= until:
                await self.log.changed()
                continue
            try:
                await self._send_next(until)
            except OSError as error:
                await self.retry.after(error)

    async def _send_next(self, until: int) -> None:
        counters = self._counters
        cursor, records = self.log.read_with_holes(counters[self._cursor], until)
        if dropped := cursor - counters[self._cursor]:
            counters[f"dropped/{self.name}"] += dropped
            counters[self._number] += dropped  # some may have been sent; never reuse their numbers
            counters[self._cursor] = cursor
        for kind, alike in groupby(records[:_LARGEST_BATCH], type):
            run: list[Any] = list(alike)
            if kind is Hole:  # it keeps its number, so that those after it keep theirs
                counters[self._number] += sum(hole.was_for(self.name) for hole in run)
            elif releases := self._cut(counters[self._cursor], run):
                await self.send(Batch(self._stream, counters[self._number] + 1, releases))
                if self._interrupted:  # by the output itself, as it wrote
                    return
                self.retry.succeeded()
                counters[self._number] += len(releases)
                if isinstance(releases[0], Released):
                    counters[f"released/{self.name}"] += sum([len(one.values) for one in releases])
            counters[self._cursor] += len(run)


def cursor_name(log: str, output: str) -> str:
    return f"cursor/{log}/{output}"
