"""Stores many gateways' batches with a few statements, and each release once."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from sensegate_cloud.store import alerts, nodes, postgres
from sensegate_cloud.store.parcels import READING_CELLS, Parcel, Row
from sensegate_cloud.store.schema import readings, series, streams

_DIGESTS_IN_A_QUERY = 5000
_COLUMNS = ("series_id", *READING_CELLS)
# SQLAlchemy's own insert would cost more for each row than SQLite does.
_INSERT = f"INSERT INTO readings ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"


class Added(NamedTuple):
    """How many each node has added."""

    streams: Counter[str]
    series: Counter[str]


def store(connection: Connection, parcels: Sequence[Parcel], now: float) -> Added:
    """Releases below a stream's next number were stored before, whatever batch held them."""
    nodes.lock_as_seen(connection, {parcel.node for parcel in parcels}, now)
    fresh, new_streams = _advance(connection, parcels, now)
    ids, new_series = _series_ids(connection, parcels)
    reading_rows: list[tuple[Any, ...]] = []
    alert_rows: list[Row] = []
    counts: Counter[str] = Counter()
    for parcel, rows in zip(parcels, fresh, strict=True):
        if parcel.holds_alerts:
            alert_rows += rows
        else:
            reading_rows += [(ids[digest], *cells) for digest, cells in rows]
            counts[parcel.node] += len(rows)
    if reading_rows:
        if connection.dialect.name == "postgresql":
            postgres.copy_rows(connection, readings, _COLUMNS, reading_rows)
        else:
            connection.exec_driver_sql(_INSERT, reading_rows)
        nodes.add_stored(connection, counts)
    if alert_rows:  # last, since other replicas' alerts then wait for this commit
        alerts.add(connection, alert_rows)
    return Added(new_streams, new_series)


def _advance(
    connection: Connection, parcels: Sequence[Parcel], now: float
) -> tuple[list[list[Any]], Counter[str]]:
    """Moves the streams past the parcels. Gives each parcel's new rows."""
    query = select(streams.c.node, streams.c.stream, streams.c.next_number).where(
        streams.c.node.in_({parcel.node for parcel in parcels}),
        streams.c.stream.in_({parcel.stream for parcel in parcels}),
    )
    before = {(node, stream): number for node, stream, number in connection.execute(query)}
    after: dict[tuple[str, str], int] = {}
    fresh = []
    for parcel in parcels:
        key = parcel.node, parcel.stream
        number = after.get(key, before.get(key, 0))
        fresh.append(list(chain.from_iterable(parcel.releases[max(number - parcel.first, 0) :])))
        after[key] = max(number, parcel.first + len(parcel.releases))

    if new := [key for key in after if key not in before]:
        connection.execute(
            streams.insert().values(next_number=0, last_used=now),
            [{"node": node, "stream": stream} for node, stream in new],
        )
    connection.execute(
        streams.update()
        .where(streams.c.node == bindparam("owner"), streams.c.stream == bindparam("name"))
        .values(next_number=bindparam("number"), last_used=now),
        [{"owner": node, "name": name, "number": n} for (node, name), n in after.items()],
    )
    return fresh, Counter(node for node, _ in new)


def _series_ids(
    connection: Connection, parcels: Sequence[Parcel]
) -> tuple[dict[bytes, int], Counter[str]]:
    wanted = {digest: row for parcel in parcels for digest, row in parcel.series.items()}
    ids = _look_up(connection, list(wanted))
    if new := [digest for digest in wanted if digest not in ids]:
        connection.execute(series.insert(), [wanted[each] | {"digest": each} for each in new])
        ids |= _look_up(connection, new)
    return ids, Counter(wanted[digest]["node"] for digest in new)


def _look_up(connection: Connection, digests: list[bytes]) -> dict[bytes, int]:
    ids: dict[bytes, int] = {}
    for start in range(0, len(digests), _DIGESTS_IN_A_QUERY):
        some = series.c.digest.in_(digests[start : start + _DIGESTS_IN_A_QUERY])
        ids.update(connection.execute(select(series.c.digest, series.c.id).where(some)).all())
    return ids
