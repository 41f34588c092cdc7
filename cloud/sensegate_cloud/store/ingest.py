"""Stores a gateway's batches, each reading once."""

import hashlib
from collections.abc import Iterator
from itertools import accumulate, islice
from typing import Any, NamedTuple

import orjson
from google.protobuf.message import Message
from sqlalchemy import Connection, select

from sensegate_cloud.store import nodes
from sensegate_cloud.store.schema import readings, series, streams
from sensegate_models.errors import UserError
from sensegate_proto.v1.readings_pb2 import TIME_KIND_HIDDEN, TIME_KIND_REPLACED, ReadingBatch

Row = dict[str, Any]
Shape = tuple[int, int]  # the indexes of an origin and a layout

ORIGIN = ("device", "building", "floor", "room", "zone")
_FIELD = ("channel", "unit", "path")
_JUDGEMENT = ("trust", "verdict", "reason")
# The years 1 to 9999, which RFC 3339 can write.
_TIMES = range(-62_135_596_800_000, 253_402_300_800_000)
_DIGESTS_IN_A_QUERY = 5000


class _Release(NamedTuple):
    shape: Shape
    time: int | None
    time_replaced: bool
    values: list[Any]
    judgements: list[Row]


def store_batch(connection: Connection, node: str, batch: ReadingBatch, now: float) -> None:
    """Releases below the stream's next number were stored before, whatever batch held them."""
    try:
        releases = list(_unpack(batch))
    except (ValueError, IndexError) as error:
        raise UserError(f"A batch is malformed: {error}") from error
    # This locks the node's row, so its batches are stored one at a time, even by two servers.
    nodes.mark_seen(connection, node, now)
    fresh = releases[advance(connection, node, batch.stream, batch.first, len(releases)) :]
    ids = _series_ids(connection, node, batch, {release.shape for release in fresh})
    arrival = int(now)
    rows = [
        {
            "series_id": series_id,
            "arrival": arrival,
            "time": time,
            "time_replaced": time_replaced,
            "number": float(value) if isinstance(value, float | int) else None,
            "literal": None if type(value) is float else orjson.dumps(value).decode(),
            **judgement,
        }
        for shape, time, time_replaced, values, judgements in fresh
        for series_id, value, judgement in zip(ids[shape], values, judgements, strict=True)
    ]
    if rows:
        connection.execute(readings.insert(), rows)
        nodes.add_stored(connection, node, len(rows))


def _unpack(batch: ReadingBatch) -> Iterator[_Release]:
    if batch.first + len(batch.values) >= 2**63:
        raise ValueError("its numbers are too large")
    widths = [len(layout.fields) for layout in batch.layouts]
    known = [optional_fields(judgement, _JUDGEMENT) for judgement in batch.judgements]
    remaining = iter([known[index] for index in batch.judgement_indexes])
    origins = len(batch.origins)
    for origin, layout, kind, time, text in zip(
        batch.origin_indexes,
        batch.layout_indexes,
        batch.time_kinds,
        accumulate(batch.time_steps),
        batch.values,
        strict=True,
    ):
        values = orjson.loads(text)
        judgements = list(islice(remaining, widths[layout]))
        if type(values) is not list or not len(values) == len(judgements) == widths[layout]:
            raise ValueError("a release does not fit its layout")
        if not {list, dict}.isdisjoint(map(type, values)):
            raise ValueError("a value is nested")
        if origin >= origins or time not in _TIMES:
            raise ValueError("an origin or a time is out of range")
        shown = None if kind == TIME_KIND_HIDDEN else time
        yield _Release((origin, layout), shown, kind == TIME_KIND_REPLACED, values, judgements)


def advance(connection: Connection, node: str, stream: str, first: int, count: int) -> int:
    """Move the stream past a batch, and say how many of its releases are old."""
    this_stream = (streams.c.node == node) & (streams.c.stream == stream)
    before: int | None = connection.scalar(select(streams.c.next_number).where(this_stream))
    after = first + count
    if before is None:
        first_use = streams.insert().values(node=node, stream=stream, next_number=after)
        connection.execute(first_use)
        return 0
    connection.execute(streams.update().where(this_stream).values(next_number=max(before, after)))
    return max(before - first, 0)


def _series_ids(
    connection: Connection, node: str, batch: ReadingBatch, shapes: set[Shape]
) -> dict[Shape, list[int]]:
    """The series of each field of each shape. New ones are added."""
    origins = [optional_fields(origin, ORIGIN) for origin in batch.origins]
    layouts = [
        [
            {"attribute": field.attribute, "unit_guessed": field.unit_guessed}
            | optional_fields(field, _FIELD)
            for field in layout.fields
        ]
        for layout in batch.layouts
    ]
    wanted: dict[bytes, Row] = {}
    digests: dict[Shape, list[bytes]] = {shape: [] for shape in shapes}
    for origin, layout in shapes:
        for field in layouts[layout]:
            row = {"node": node, **origins[origin], **field}
            text = orjson.dumps(row, option=orjson.OPT_SORT_KEYS)
            digest = hashlib.blake2b(text, digest_size=16).digest()
            wanted[digest] = row
            digests[origin, layout].append(digest)

    ids = _look_up(connection, list(wanted))
    if new := [digest for digest in wanted if digest not in ids]:
        connection.execute(series.insert(), [wanted[each] | {"digest": each} for each in new])
        ids |= _look_up(connection, new)
    return {shape: [ids[digest] for digest in digests[shape]] for shape in shapes}


def _look_up(connection: Connection, digests: list[bytes]) -> dict[bytes, int]:
    ids: dict[bytes, int] = {}
    for start in range(0, len(digests), _DIGESTS_IN_A_QUERY):
        some = series.c.digest.in_(digests[start : start + _DIGESTS_IN_A_QUERY])
        for digest, id_ in connection.execute(select(series.c.digest, series.c.id).where(some)):
            ids[digest] = id_
    return ids


def optional_fields(message: Message, names: tuple[str, ...]) -> Row:
    return {name: getattr(message, name) if message.HasField(name) else None for name in names}
