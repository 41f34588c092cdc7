"""Writes parsed batches from many gateways in one transaction, skipping what is stored already.

A gateway may send a batch twice. So it numbers its *releases* (one message's readings, one
aggregate or one alert) within a named *stream*, and each number is stored once. A *series* is one
field of one device in one place, which many readings share.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from sensegate_cloud.store import alerts, deletions, nodes, postgres, streams
from sensegate_cloud.store.batches import READING_CELLS, ParsedBatch, Row
from sensegate_cloud.store.schema import readings, series

_MAX_DIGESTS_PER_QUERY = 5000
_COLUMNS = ("series_id", *READING_CELLS)
# SQLAlchemy's own insert would cost more for each row than SQLite does.
_INSERT = f"INSERT INTO readings ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"


class NewRows(NamedTuple):
    """What a transaction has added besides readings."""

    streams: Counter[str]  # by node
    series: Counter[str]  # by node
    after_gap: set[streams.StreamKey]  # the streams in which a batch skipped some numbers


def store(connection: Connection, batches: Sequence[ParsedBatch], now: float) -> NewRows:
    """Store the releases whose numbers are new in their streams."""
    # This also locks the nodes' rows, so that two replicas cannot both store one node's batch.
    nodes.mark_seen(connection, {batch.node for batch in batches}, now)
    fresh, new_streams, after_gap = _claim_numbers(connection, batches, now)
    ids, new_series = _series_ids(connection, _drop_deleted(connection, batches, fresh))
    reading_rows: list[tuple[Any, ...]] = []
    alert_rows: list[Row] = []
    counts: Counter[str] = Counter()
    for batch, rows in zip(batches, fresh, strict=True):
        if batch.holds_alerts:
            alert_rows += rows
        else:
            reading_rows += [(ids[digest], *cells) for digest, cells in rows]
            counts[batch.node] += len(rows)
    if reading_rows:
        if connection.dialect.name == "postgresql":
            postgres.copy_rows(connection, readings, _COLUMNS, reading_rows)
        else:
            connection.exec_driver_sql(_INSERT, reading_rows)
        nodes.add_stored(connection, counts)
    if alert_rows:  # last, since other replicas' alerts then wait for this commit
        alerts.add(connection, alert_rows)
    return NewRows(new_streams, new_series, after_gap)


def _claim_numbers(
    connection: Connection, batches: Sequence[ParsedBatch], now: float
) -> tuple[list[list[Any]], Counter[str], set[streams.StreamKey]]:
    """Mark the batches' numbers as stored.

    Returns each batch's new rows, each node's count of new streams, and the streams with a new gap.
    """
    keys = {(batch.node, batch.stream) for batch in batches}
    states = streams.load(connection, keys)
    new = keys - states.keys()
    streams.create(connection, new, now)
    fresh: list[list[Any]] = []
    after_gap = set()
    for batch in batches:
        key, first = (batch.node, batch.stream), batch.first
        state = states.setdefault(key, streams.StoredNumbers())
        if first > state.next_number:
            after_gap.add(key)
        missing = state.missing(first, batch.end)
        if len(batch.releases) == batch.end - first:
            releases = [batch.releases[start - first : stop - first] for start, stop in missing]
        elif missing == [(first, batch.end)] or not batch.releases:
            releases = [batch.releases]
        else:  # its releases have no numbers of their own, so some could be duplicates
            fresh.append([])
            continue
        fresh.append([row for some in releases for release in some for row in release])
        state.add(first, batch.end)
    streams.save(connection, states, now)
    return fresh, Counter(node for node, _ in new), after_gap


def _drop_deleted(
    connection: Connection, batches: Sequence[ParsedBatch], fresh: list[list[Any]]
) -> dict[bytes, Row]:
    """Take out of `fresh` what an operator has deleted. Returns the series that the rest needs."""
    tombstones = deletions.load_tombstones(connection, {batch.node for batch in batches})
    wanted: dict[bytes, Row] = {}
    for batch, rows in zip(batches, fresh, strict=True):
        if batch.node in tombstones and not batch.holds_alerts:
            rows[:] = deletions.without_deleted(batch, rows, tombstones[batch.node])
            wanted |= {digest: batch.series[digest] for digest, _ in rows}
        else:
            wanted |= batch.series
    return wanted


def _series_ids(
    connection: Connection, wanted: dict[bytes, Row]
) -> tuple[dict[bytes, int], Counter[str]]:
    """Each series' id by its digest, and each node's count of series that had to be added."""
    ids = _look_up(connection, list(wanted))
    if new := [digest for digest in wanted if digest not in ids]:
        connection.execute(series.insert(), [wanted[each] | {"digest": each} for each in new])
        ids |= _look_up(connection, new)
    return ids, Counter(wanted[digest]["node"] for digest in new)


def _look_up(connection: Connection, digests: list[bytes]) -> dict[bytes, int]:
    ids: dict[bytes, int] = {}
    for start in range(0, len(digests), _MAX_DIGESTS_PER_QUERY):
        some = series.c.digest.in_(digests[start : start + _MAX_DIGESTS_PER_QUERY])
        ids.update(connection.execute(select(series.c.digest, series.c.id).where(some)).all())
    return ids
