"""Keeps the names of all series in memory, sorted and ready to search.

A *series* is one field of one device in one place. SQL can neither ignore accents nor sort room-2
before room-10 in the same way on both databases. A series' row never changes, so the index only
has to notice rows that are added or deleted.
"""

import threading
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from sensegate_cloud.store.schema import series
from sensegate_common.web.formatting import format_place, format_quantity
from sensegate_common.web.search import natural_key, searchable

_NAMES = (
    *("id", "digest", "node", "device", "attribute", "channel", "unit", "unit_guessed"),
    *("unit_doubtful", "building", "floor", "room", "zone"),
)


class Entry(NamedTuple):
    """One series. `text` has the words that its card shows, for `Query.matches`."""

    sort_key: str
    id: int
    node: str
    device: str | None
    text: str


class SeriesIndex:
    """It is empty until it is first read. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: list[Entry] = []
        self._last_id, self._last_digest = 0, None

    def entries(self, connection: Connection) -> list[Entry]:
        """Every series in the database, in order of node, place, device and quantity."""
        with self._lock:
            if self._has_deleted_rows(connection):
                self._entries, self._last_id, self._last_digest = [], 0, None
            if added := self._read_new(connection):
                self._entries = sorted(self._entries + added)
            return self._entries

    def _has_deleted_rows(self, connection: Connection) -> bool:
        """It also notices an ID that SQLite has used again, or that PostgreSQL committed late."""
        count = connection.scalar(select(func.count()).where(series.c.id <= self._last_id))
        digest = connection.scalar(select(series.c.digest).where(series.c.id == self._last_id))
        return (count, digest) != (len(self._entries), self._last_digest)

    def _read_new(self, connection: Connection) -> list[Entry]:
        query = select(*series.c[_NAMES]).where(series.c.id > self._last_id).order_by(series.c.id)
        rows = connection.execute(query).all()
        added = []
        for id_, _, node, device, attribute, channel, unit, guessed, doubtful, *place in rows:
            mark = "unit doubtful" if doubtful else "unit guessed" if guessed else None
            quantity = format_quantity(attribute, channel)
            text = searchable(node, device, format_place(*place), attribute, quantity, unit, mark)
            added.append(
                Entry(natural_key(node, *place, device, quantity), id_, node, device, text)
            )
        if rows:
            self._last_id, self._last_digest = rows[-1].id, rows[-1].digest
        return added
