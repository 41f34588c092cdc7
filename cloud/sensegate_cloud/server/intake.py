"""Group commit: the batches that arrive during one transaction share the next."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sqlalchemy.exc import OperationalError

from sensegate_cloud.store.database import Database
from sensegate_cloud.store.ingest import Added, store
from sensegate_cloud.store.parcels import Parcel

_GROUP_ROWS = 20_000
_GROUP_PARCELS = 2000
_UNPACKED_ROWS = 3 * _GROUP_ROWS

_Waiting = tuple[Parcel, asyncio.Future[Added]]


class Intake:
    """A node waits for each batch before its next is read, so the queue is short and fair."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._queue: deque[_Waiting] = deque()
        self._filled = asyncio.Event()
        self._unpacked = 0
        self._door = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def room_for(self, rows: int) -> AsyncIterator[None]:
        """Rows take far more memory than a batch, and after an outage every node sends its most."""
        async with self._door:
            while self._unpacked and self._unpacked + rows > _UNPACKED_ROWS:
                self._freed.clear()
                await self._freed.wait()
            self._unpacked += rows
        try:
            yield
        finally:
            self._unpacked -= rows
            self._freed.set()

    async def store(self, parcel: Parcel) -> Added:
        """Returns once the parcel is committed."""
        stored: asyncio.Future[Added] = asyncio.Future()
        self._queue.append((parcel, stored))
        self._filled.set()
        return await stored

    async def run(self) -> None:
        while await self._filled.wait():
            group: list[_Waiting] = []
            rows = 0
            while self._queue and rows < _GROUP_ROWS and len(group) < _GROUP_PARCELS:
                parcel, stored = self._queue.popleft()
                if not stored.cancelled():
                    group.append((parcel, stored))
                    rows += parcel.rows
            if not self._queue:
                self._filled.clear()
            if group:
                await self._commit(group)

    async def _commit(self, group: list[_Waiting]) -> None:
        """A group that fails is halved, so that only a parcel at fault fails."""
        try:
            added = await self._database.write(store, [parcel for parcel, _ in group], time.time())
        except Exception as error:
            if (half := len(group) // 2) and not _is_outage(error):
                await self._commit(group[:half])
                await self._commit(group[half:])
            else:
                for _, stored in group:
                    if not stored.done():
                        stored.set_exception(error)
        else:
            for _, stored in group:
                if not stored.done():
                    stored.set_result(added)


def _is_outage(error: Exception) -> bool:
    """It came before any statement, so no parcel is at fault."""
    return isinstance(error, OperationalError) and error.statement is None
