"""One append-only sequence in the journal. Its records are numbered from 1."""

import asyncio
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from sqlite_utils import Database

Record = TypeVar("Record")


class Codec(NamedTuple, Generic[Record]):
    encode: Callable[[Sequence[Record]], bytes]
    decode: Callable[[bytes], list[Record]]


class Log(Generic[Record]):
    def __init__(self, name: str, codec: Codec[Record], head: int, reader: Database) -> None:
        self.name = name
        self.codec = codec
        self.head = head  # the last record appended
        self.durable = head  # the last record committed
        self._reader = reader
        # The newest records stay in memory, so that a reader who keeps up never decodes.
        self._tail: list[Record] = []
        self._waiters: list[asyncio.Future[None]] = []

    def append(self, records: Sequence[Record]) -> None:
        self._tail += records
        self.head += len(records)
        if self._waiters:
            self._wake()

    def read(self, after: int, until: int) -> tuple[int, list[Record]]:
        """The next few records in (after, until], and the position just before them.

        That position is beyond `after` if the journal's cap has dropped some.
        """
        before_tail = self.head - len(self._tail)
        if after < before_tail:
            group = self._reader.execute(
                "select last, data from groups where log = ? and last > ? order by last limit 1",
                [self.name, after],
            ).fetchone()
            if group and group[0] <= before_tail:
                records = self.codec.decode(zlib.decompress(group[1]))
                before = group[0] - len(records)
                after = max(after, before)
                return after, records[after - before : max(until - before, 0)]
            after = before_tail
        return after, self._tail[after - before_tail : max(until - before_tail, 0)]

    def since(self, after: int) -> Iterator[list[Record]]:
        """Every record that is kept beyond a position, a group at a time."""
        while after < self.head:
            after, records = self.read(after, self.head)
            after += len(records)
            yield records

    async def changed(self) -> None:
        """Wait for the next append or commit."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        await waiter

    def uncommitted(self) -> list[Record]:
        return self._tail[len(self._tail) - (self.head - self.durable) :]

    def committed(self, position: int) -> None:
        self._tail = self.uncommitted()
        self.durable = position
        self._wake()

    def _wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()
