"""Carries one log to one output, at least once, and remembers how far it has come."""

from collections.abc import Callable, Sequence
from typing import Generic

from sensegate_edge.outputs import Batch, Output
from sensegate_edge.readings import Released
from sensegate_edge.retry import Retry
from sensegate_edge.store.journal import Journal
from sensegate_edge.store.log import Log, Record

_LARGEST_BATCH = 5000


class Delivery(Generic[Record]):
    def __init__(
        self,
        name: str,
        stream: str,
        journal: Journal,
        log: Log[Record],
        cut: Callable[[Sequence[Record]], Sequence[Released]],
        output: Output,
        waits_for_commit: bool,
    ) -> None:
        self.name = name
        self.retry = Retry(f"output {name}")
        self._stream = stream
        self._counters = journal.counters
        self._log = log
        self._cut = cut
        self._output = output
        self._waits_for_commit = waits_for_commit
        self._cursor = cursor_name(log.name, name)
        # Releases are numbered apart from the log, whose gaps would show what a policy withheld.
        self._number = f"number/{log.name}/{name}"
        # A new output starts with what comes next. Earlier readings were not meant for it.
        if self._counters.get(self._cursor, -1) < 0:
            self._counters[self._cursor] = log.head
        # A live output can run ahead of the last commit, and so ahead of the log after a crash.
        self._counters[self._cursor] = min(self._counters[self._cursor], log.head)

    @property
    def backlog(self) -> int:
        return self._log.head - self._counters[self._cursor]

    async def run(self) -> None:
        while True:
            until = self._log.durable if self._waits_for_commit else self._log.head
            if self._counters[self._cursor] >= until:
                await self._log.changed()
                continue
            try:
                await self._send(until)
            except OSError as error:
                await self.retry.after(error)

    async def _send(self, until: int) -> None:
        counters = self._counters
        cursor, records = self._log.read(counters[self._cursor], until)
        if dropped := cursor - counters[self._cursor]:
            counters[f"dropped/{self.name}"] += dropped
            counters[self._number] += dropped  # some may have been sent; never reuse their numbers
            counters[self._cursor] = cursor
        records = records[:_LARGEST_BATCH]
        if releases := self._cut(records):
            await self._output.write(Batch(self._stream, counters[self._number] + 1, releases))
            self.retry.succeeded()
            counters[self._number] += len(releases)
            counters[f"released/{self.name}"] += sum([len(one.values) for one in releases])
        counters[self._cursor] = cursor + len(records)


def cursor_name(log: str, output: str) -> str:
    return f"cursor/{log}/{output}"
