"""One append-only sequence of records in the journal. Positions start at 1.

Records are stored in compressed groups, and the newest stay in memory too. A log also sums its
records' weights, which are their numbers of readings, so that what waits or is lost can be counted
without decoding it.
"""

import asyncio
import logging
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Generic, NamedTuple, TypeVar

import orjson
from sqlite_utils import Database

from sensegate_edge.store.counters import stored_as

logger = logging.getLogger(__name__)

Record = TypeVar("Record")

_MAX_GROUP_RECORDS = 4096  # a group is decoded whole, however few of its records are wanted
_MAX_READ_BYTES = 32 << 10  # in one read; decoded, the records take twenty times as much


class Codec(NamedTuple, Generic[Record]):
    """How a log's records are turned into bytes and back."""

    encode: Callable[[Sequence[Record]], bytes]
    decode: Callable[[bytes], list[Record]]
    weigh: Callable[[Record], int] | None = None  # the number of readings that a record stands for


@dataclass(slots=True)
class LogEnd:
    """The end of a log as of the last commit. The key is the log's name."""

    position: int = stored_as("head")
    weight: int = 0  # of all records up to there, including those that are gone


class Hole(NamedTuple):
    """A tombstone for an erased record. It keeps the other records' positions as they were."""

    outputs: Sequence[str] | None = None  # those that would have sent it, if not all
    weight: int = 0

    def was_for(self, output: str) -> bool:
        """Whether this output would have been sent the erased record."""
        return self.outputs is None or output in self.outputs


Eraser = Callable[[int, Record], Hole | None]  # given a position and its record


class Log(Generic[Record]):
    """Appends to and reads one log. `Journal.log` opens it, and `Journal.commit` stores it."""

    def __init__(
        self, name: str, codec: Codec[Record], end: LogEnd, reader: Database, run: int = 0
    ) -> None:
        self.name = name
        self.codec, self._weigh = codec, codec.weigh
        self.head = end.position  # the last record appended
        self.weight = end.weight  # of all records up to the head
        self.durable = end.position  # the last record committed
        self._reader = reader
        self._run, self._head_at_start = run, end.position
        # The newest records stay in memory, so that a reader who keeps up never decodes.
        self._tail: list[Record | Hole] = []
        self._unstorable: set[int] = set()  # positions that the commit under way has left out
        self._awaiting_append: list[asyncio.Future[None]] = []
        self._awaiting_commit: list[asyncio.Future[None]] = []

    def append(self, records: Sequence[Record]) -> None:
        """Add several records."""
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        """Add a record in memory. The journal's next commit stores it."""
        self._tail.append(record)
        self.head += 1
        if self._weigh:
            self.weight += self._weigh(record)
        if self._awaiting_append:
            _wake(self._awaiting_append)

    def read(self, after: int, until: int) -> tuple[int, list[Record]]:
        """Like `read_with_holes`, but skips holes at the start and stops at the next."""
        after, entries = self.read_with_holes(after, until)
        for is_hole, alike in groupby(entries, lambda entry: type(entry) is Hole):
            run: list[Any] = list(alike)
            if not is_hole:
                return after, run
            after += len(run)
        return after, []

    def read_with_holes(self, after: int, until: int) -> tuple[int, list[Record | Hole]]:
        """The next few records in (after, until], and the position just before them.

        That position is beyond `after` if some were dropped by the journal's cap, or damaged.
        """
        before_tail = self.head - len(self._tail)
        if after < before_tail:
            before, records = self._read_groups(after, min(until, before_tail))
            if records and before < before_tail:
                after = max(after, before)
                return after, records[after - before : max(until - before, 0)]
            after = before_tail
        return after, self._tail[after - before_tail : max(until - before_tail, 0)]

    def in_memory(self, after: int) -> list[Record]:
        """Every record beyond a position, if they are all at hand and none is erased."""
        start = after - self.head + len(self._tail)
        records: list[Any] = self._tail[start:] if start >= 0 else []
        return [] if Hole in map(type, records) else records

    def weigh(self, records: Sequence[Record | Hole]) -> int:
        """The number of readings that some records stand for."""
        if not (weigh := self.codec.weigh):
            return 0
        return sum([one.weight if isinstance(one, Hole) else weigh(one) for one in records])

    def weight_at(self, position: int) -> int:
        """The weight of all records before the first one that is kept beyond a position."""
        query = "select last, weight from groups where log = ? and last > ? order by last limit 1"
        group = self._reader.execute(query, [self.name, position]).fetchone()
        last, weight = group or (self.head, self.weight)
        return int(weight) - self.weigh(self.read_with_holes(position, last)[1])

    def stored_at(self, position: int) -> float | None:
        """The machine's time when a record was committed, if it is in the file."""
        query = "select stored from groups where log = ? and last >= ? order by last limit 1"
        found = self._reader.execute(query, [self.name, position]).fetchone()
        return float(found[0]) if found else None

    def run_of(self, position: int) -> int:
        """Which start of the agent wrote a record. One read never spans two."""
        if position > self._head_at_start:
            return self._run
        query = "select run from groups where log = ? and last >= ? order by last limit 1"
        found = self._reader.execute(query, [self.name, position]).fetchone()
        return found[0] if found else self._run

    def _read_groups(self, after: int, until: int) -> tuple[int, list[Record | Hole]]:
        """The position before a run of stored records, and the run. Small groups are joined."""
        query = (
            "select last, run, cast(data as blob), holes from groups where log = ? and last > ? "
            "order by last"
        )
        before = size = 0
        first_run = None
        records: list[Record | Hole] = []
        with closing(self._reader.execute(query, [self.name, after])) as groups:
            for last, run, packed, holes in groups:
                data = zlib.decompress(packed or b"")
                group = self.decode(data, holes)
                if first_run is None:
                    before, first_run = last - len(group), run
                elif run != first_run or last - len(group) != before + len(records):
                    break
                records += group
                size += len(data)
                if last >= until or size > _MAX_READ_BYTES:
                    break
        return before, records

    def since(self, after: int) -> Iterator[list[Record]]:
        """Every record that is kept beyond a position, a group at a time."""
        while after < self.head:
            after, records = self.read_with_holes(after, self.head)
            after += len(records)
            yield [record for record in records if not isinstance(record, Hole)]

    def encode(self, records: list[Record | Hole]) -> tuple[bytes, bytes | None]:
        """A group's records, and its holes if it has any."""
        kept: list[Any] = records
        if Hole not in map(type, records):
            return self.codec.encode(kept), None
        holes = [(at, *one) for at, one in enumerate(records) if isinstance(one, Hole)]
        kept = [one for one in records if not isinstance(one, Hole)]
        return self.codec.encode(kept), orjson.dumps(holes)

    def decode(self, data: bytes, holes: bytes | None) -> list[Record | Hole]:
        """The inverse of `encode`."""
        records: list[Record | Hole] = [*self.codec.decode(data)]
        for at, *hole in orjson.loads(holes) if holes else ():
            records.insert(at, Hole(*hole))
        return records

    def groups(
        self, head: int, weight: int, records: list[Record | Hole]
    ) -> list[tuple[int, int, bytes, bytes | None]]:
        """Encode the records that end at a position and a weight, in groups of a bounded size.

        Each group has its last position, its weight, and what `encode` gives.
        """
        if len(records) <= _MAX_GROUP_RECORDS:
            return [(head, weight, *self._encode_storable(records, head))]
        middle = len(records) // 2
        first, second = records[:middle], records[middle:]
        earlier = self.groups(head - len(second), weight - self.weigh(second), first)
        return earlier + self.groups(head, weight, second)

    def _encode_storable(
        self, records: list[Record | Hole], last: int
    ) -> tuple[bytes, bytes | None]:
        """A record that cannot be stored becomes a hole, so that the others can be stored."""

        def if_unstorable(position: int, record: Record) -> Hole | None:
            try:
                self.codec.encode([record])
            except (TypeError, ValueError) as error:
                logger.error("A record cannot be stored (%s): %.500a", error, record)
                self._unstorable.add(position)
                return Hole()
            return None

        try:
            return self.encode(records)
        except (TypeError, ValueError):
            return self.encode(self.erased(records, last, if_unstorable))

    def erased(
        self, records: list[Record | Hole], last: int, eraser: Eraser[Record]
    ) -> list[Record | Hole]:
        """The records that end at position `last`, with a hole wherever the eraser gives one."""
        return [
            hole._replace(weight=self.weigh([record]))
            if not isinstance(record, Hole) and (hole := eraser(position, record))
            else record
            for position, record in enumerate(records, last - len(records) + 1)
        ]

    def erase_in_memory(self, eraser: Eraser[Record]) -> None:
        """Put holes in place of the records in memory that the eraser picks."""
        self._tail = self.erased(self._tail, self.head, eraser)

    def changed(self, by_commit: bool = False) -> asyncio.Future[None]:
        """A future that is done at the next append or commit, or with `by_commit` the latter."""
        waiter = asyncio.get_running_loop().create_future()
        (self._awaiting_commit if by_commit else self._awaiting_append).append(waiter)
        return waiter

    def uncommitted(self) -> list[Record | Hole]:
        """The records that were appended since the last commit."""
        return self._tail[len(self._tail) - (self.head - self.durable) :]

    def committed(self, position: int) -> None:
        """Note that the records up to a position are on disk, and wake the readers."""
        self._tail = self.uncommitted()
        self.durable = position
        if self._unstorable:
            self.erase_in_memory(lambda at, _: Hole() if at in self._unstorable else None)
            self._unstorable.clear()
        self.wake_readers()

    def wake_readers(self) -> None:
        """Finish every future that `changed` has given."""
        _wake(self._awaiting_commit)
        _wake(self._awaiting_append)


def _wake(waiters: list[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
    waiters.clear()
