"""The agent's one database: logs of records, snapshots of stages, and counters.

Changes gather in memory, and `commit` writes them all in one transaction.
"""

import asyncio
import secrets
import sqlite3
import time
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sqlite_utils import Database

from sensegate_edge.store.log import Codec, Eraser, Log, Record, erased
from sensegate_models.errors import UserError

FILE_NAME = "journal.sqlite"
FORMAT_VERSION = 1
_TRIM_EVERY_SECONDS = 60


@dataclass(frozen=True)
class JournalSettings:
    max_megabytes: float = 1000
    max_days: float = 30

    def __post_init__(self) -> None:
        if self.max_megabytes <= 0 or self.max_days <= 0:
            raise ValueError("max_megabytes and max_days must be above 0")


class Snapshot(NamedTuple):
    data: bytes
    position: int  # the last record that it covers, in the log that its owner follows


class Journal:
    def __init__(self, state_dir: Path, settings: JournalSettings | None = None) -> None:
        self.settings = settings or JournalSettings()
        self._writer = _open_writer(state_dir / FILE_NAME)
        self._reader = Database(sqlite3.connect(state_dir / FILE_NAME))
        self._logs: dict[str, Log[Any]] = {}
        self._snapshots: dict[str, Snapshot] = {}
        self._one_commit_at_a_time = asyncio.Lock()
        self._next_trim = 0.0
        self._bytes_since_trim = 0
        # Cursors and counts, by name. They are saved with each commit.
        self.counters = read_counters(self._reader)
        self._saved_counters = dict(self.counters)
        # Tells this journal's numbers from an earlier one's, and keys the site's pseudonyms.
        self.secret: bytes = self._reader.table("secret").get(1)["value"]

    def log(self, name: str, codec: Codec[Record]) -> Log[Record]:
        if name not in self._logs:
            self._logs[name] = Log(name, codec, self.counters[f"head/{name}"], self._reader)
        return self._logs[name]

    def log_if_open(self, name: str) -> Log[Any] | None:
        return self._logs.get(name)

    def save(self, name: str, data: bytes, position: int = 0) -> None:
        self._snapshots[name] = Snapshot(data, position)

    def load(self, name: str) -> Snapshot | None:
        return self._snapshots.get(name) or read_snapshot(self._reader, name)

    async def commit(self, prepare: Callable[[], None] = lambda: None) -> None:
        """Make every change so far durable. After a failure, all are kept for the next try.

        Nothing else runs between `prepare` and the gathering of changes, so the snapshots that
        it saves match the logs.
        """
        await asyncio.shield(self._commit(prepare))  # a write cannot be stopped halfway

    async def erase(self, erasers: Mapping[str, Eraser[Any]]) -> None:
        """Put holes in place of records, in the open logs that are named, one after another."""
        async with self._one_commit_at_a_time:
            await asyncio.to_thread(self._erase_at_once, erasers)
            for name, eraser in erasers.items():
                self._logs[name].erase_in_memory(eraser)

    async def scrub(self) -> None:
        """Leave no byte of anything deleted or replaced in the file or its WAL."""
        async with self._one_commit_at_a_time:
            await asyncio.to_thread(self._scrub)

    def snapshot_names(self, prefix: str) -> set[str]:
        stored = (name for (name,) in self._reader.execute("select name from snapshots"))
        return {name for name in (*stored, *self._snapshots) if name.startswith(prefix)}

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    async def _commit(self, prepare: Callable[[], None]) -> None:
        async with self._one_commit_at_a_time:
            prepare()
            heads = {log: log.head for log in self._logs.values() if log.head > log.durable}
            groups = [
                (log.name, head, *log.encode(log.uncommitted())) for log, head in heads.items()
            ]
            for log, head in heads.items():
                self.counters[f"head/{log.name}"] = head
            counters = dict(self.counters.items() - self._saved_counters.items())
            snapshots = dict(self._snapshots)
            if not (groups or counters or snapshots or time.monotonic() >= self._next_trim):
                return
            await asyncio.to_thread(self._write, groups, snapshots, counters)
            self._saved_counters.update(counters)
            for name, snapshot in snapshots.items():
                if self._snapshots[name] is snapshot:
                    del self._snapshots[name]
            for log, head in heads.items():
                log.committed(head)

    def _write(
        self,
        groups: list[tuple[str, int, bytes, bytes | None]],
        snapshots: dict[str, Snapshot],
        counters: dict[str, int],
    ) -> None:
        # Retention goes by the machine's time, even while a recording drives the agent's clock.
        now = time.time()
        rows = [
            (log, last, now, holes, zlib.compress(data, 1)) for log, last, data, holes in groups
        ]
        self._bytes_since_trim += sum(len(row[-1]) for row in rows)
        with self._writer.atomic():
            write = self._writer.conn.executemany
            write(
                "insert into groups (log, last, stored, holes, data) values (?, ?, ?, ?, ?)", rows
            )
            write(
                "replace into snapshots values (?, ?, ?)",
                [(name, at, zlib.compress(data, 1)) for name, (data, at) in snapshots.items()],
            )
            write("replace into counters values (?, ?)", counters.items())
            trimmed = self._trim(now)
        if trimmed and not groups:  # a busy agent soon overwrites its WAL, and an idle one never
            self._empty_wal()

    def _empty_wal(self) -> bool:
        return not self._writer.execute("pragma wal_checkpoint(truncate)").fetchone()[0]

    def _erase(self, erasers: Mapping[str, Eraser[Any]]) -> None:
        execute = self._writer.execute
        for name, eraser in erasers.items():
            log = self._logs[name]
            for (group,) in execute("select id from groups where log = ?", [name]).fetchall():
                last, data, holes = execute(
                    "select last, data, holes from groups where id = ?", [group]
                ).fetchone()
                records = log.decode(zlib.decompress(data), holes)
                data, new_holes = log.encode(erased(records, last, eraser))
                if new_holes != holes:
                    self._writer.conn.execute(
                        "update groups set data = ?, holes = ? where id = ?",
                        [zlib.compress(data, 1), new_holes, group],
                    )

    def _erase_at_once(self, erasers: Mapping[str, Eraser[Any]]) -> None:
        with self._writer.atomic():
            self._erase(erasers)

    def _scrub(self) -> None:
        self._writer.vacuum()
        if not self._empty_wal():
            raise UserError("Another program is reading the journal. Close it, and erase again.")

    def _trim(self, now: float) -> bool:
        """Drop the oldest groups that lie beyond either cap."""
        cap = self.settings.max_megabytes * 1e6
        if time.monotonic() < self._next_trim and self._bytes_since_trim < cap / 100:
            return False
        self._next_trim, self._bytes_since_trim = time.monotonic() + _TRIM_EVERY_SECONDS, 0
        pages, free, page_size = self._writer.execute(
            "select * from pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()
        excess = (pages - free) * page_size - cap
        oldest_kept = now - self.settings.max_days * 86400
        last_dropped = 0
        for group, stored, size in self._writer.execute(
            "select id, stored, length(data) from groups order by id"
        ):
            if excess <= 0 and stored >= oldest_kept:
                break
            last_dropped, excess = group, excess - size
        self._writer.execute("delete from groups where id <= ?", [last_dropped])
        return last_dropped > 0


def read_counters(database: Database) -> Counter[str]:
    return Counter({row["name"]: row["value"] for row in database["counters"].rows})


def read_snapshot(database: Database, name: str) -> Snapshot | None:
    for row in database["snapshots"].rows_where("name = ?", [name]):
        return Snapshot(zlib.decompress(row["data"]), row["position"])
    return None


def _open_writer(path: Path) -> Database:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    database = Database(sqlite3.connect(path, check_same_thread=False))
    version = database.execute("pragma user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer SenseGate. Upgrade this one to open it.")
    database.enable_wal()
    database.execute("pragma synchronous = full")  # a commit must survive a power cut
    database.execute("pragma secure_delete = on")  # what retention drops must not linger
    if version == 0:
        with database.atomic():
            database.table("groups").create(
                {
                    "id": int,
                    "log": str,
                    "last": int,
                    "stored": float,
                    "holes": bytes,
                    "data": bytes,
                },
                pk="id",
            ).create_index(["log", "last"], unique=True)
            database.table("snapshots").create(
                {"name": str, "position": int, "data": bytes}, pk="name"
            )
            database.table("counters").create({"name": str, "value": int}, pk="name")
            database.table("secret").insert({"id": 1, "value": secrets.token_bytes(32)}, pk="id")
            database.execute(f"pragma user_version = {FORMAT_VERSION}")
    return database
