"""An index from devices to the journal's groups of readings, so that a history reads few groups.

The readings log is cut into blocks of consecutive groups. Each block is one row of the table
`blocks`, with the span of its readings' times and an entry for each device and group. An entry
holds 16 bits of a hash of the device's name, and then 16 bits for the group's place in the block.

The index is made from the stored groups, one block after each commit, so it costs the per-message
path nothing and fills itself after an upgrade or a repair. Groups that it lacks are scanned.
"""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from math import inf

import numpy as np
from sqlite_utils import Database

from sensegate_edge.store.names import READINGS_LOG
from sensegate_edge.store.records import devices_and_times

MAX_BLOCK_GROUPS = 1000
MAX_BLOCK_RECORDS = 20_000  # before a block's last group; it must fit in 16 bits
_GROUPS_PER_QUERY = 20  # short queries, since an open one holds up `erase` and the WAL
_LOG_END = 2**62


def index_next_block(database: Database) -> bool:
    """Index the oldest groups that are not yet, if they fill a block. Returns whether they did."""
    execute = database.conn.execute
    (after,) = execute("select coalesce(max(last), 0) from blocks").fetchone()
    waiting = "select last from groups where log = ? and last > ? order by last limit ?"
    count, last = execute(
        f"select count(*), max(last) from ({waiting})", [READINGS_LOG, after, MAX_BLOCK_GROUPS]
    ).fetchone()
    if not count or (count < MAX_BLOCK_GROUPS and last - after < MAX_BLOCK_RECORDS):
        return False
    entries, earliest, latest, position = [np.zeros(0, np.uint32)], inf, -inf, after
    hashes: dict[str, int] = {}
    groups = "select last, cast(data as blob) from groups where log = ? and last between ? and ?"
    with closing(execute(f"{groups} order by last", [READINGS_LOG, after + 1, last])) as rows:
        for end, packed in rows:
            with suppress(zlib.error):  # the damage is dealt with when an output reads the group
                devices, times = devices_and_times(zlib.decompress(packed or b""))
                hashes.update({one: _hash(one) for one in devices.difference(hashes)})
                keys = np.fromiter(map(hashes.__getitem__, devices), np.uint32)
                entries.append(keys << 16 | position - after)
                earliest, latest = times.min(initial=earliest), times.max(initial=latest)
            position = end
            if position - after >= MAX_BLOCK_RECORDS:
                break
    steps = np.diff(np.unique(np.concatenate(entries)), prepend=np.uint32(0)).astype("<u4")
    with database.atomic():
        row = position, after, earliest, latest, zlib.compress(steps.tobytes(), 1)
        execute("insert into blocks values (?, ?, ?, ?, ?)", row)
    return True


def drop_expired_blocks(database: Database) -> None:
    """Delete the blocks whose groups are all gone."""
    oldest = "select coalesce(min(last), ?) from groups where log = ?"
    database.conn.execute(f"delete from blocks where last < ({oldest})", [_LOG_END, READINGS_LOG])


def groups_of(database: Database, device: str, start: float, end: float) -> Iterator[bytes]:
    """The groups that may hold a device's readings of a span, decompressed, newest first."""
    connection, blocks = database.conn, []
    if database["blocks"].exists():  # a journal of format 1 has none until an agent opens it
        query = "select last, after, start, end from blocks order by last desc"
        blocks = connection.execute(query).fetchall()
    yield from _scan(connection, blocks[0][0] if blocks else 0)
    group = "select last, data from groups where log = ? and last > ? order by last limit 1"
    for last, after, earliest, latest in blocks:
        if latest < start or earliest >= end:
            continue
        for (packed,) in connection.execute(
            "select data from blocks where last = ?", [last]
        ).fetchall():
            entries = np.frombuffer(zlib.decompress(packed), "<u4").cumsum()
            newer = last + 1
            for offset in (entries[entries >> 16 == _hash(device)] & 0xFFFF)[::-1].tolist():
                found = connection.execute(group, [READINGS_LOG, after + offset]).fetchone()
                if found and found[0] < newer:  # or else the group has been dropped
                    newer = found[0]
                    yield zlib.decompress(found[1])


def _scan(connection: sqlite3.Connection, after: int) -> Iterator[bytes]:
    """Every group beyond a position, newest first."""
    query = "select last, data from groups where log = ? and last > ? and last < ? "
    query += f"order by last desc limit {_GROUPS_PER_QUERY}"
    before = _LOG_END
    while rows := connection.execute(query, [READINGS_LOG, after, before]).fetchall():
        before = rows[-1][0]
        yield from (zlib.decompress(packed) for _, packed in rows)


def _hash(device: str) -> int:
    return zlib.crc32(device.encode(errors="replace")) & 0xFFFF
