"""Validates a batch of readings or alerts from a gateway, and turns it into database rows.

A batch holds *releases*, which the gateway numbers within a named stream. A release is one
message's readings, one aggregate or one alert. A *series* is one field of one device in one place,
and is identified by a hash, its digest. A reading's *judgement* is its trust, verdict and reason.

This runs before any transaction begins. `store.ingest` writes the rows.
"""

import hashlib
from collections.abc import Iterator
from itertools import accumulate, islice
from typing import Any, NamedTuple

import orjson
from google.protobuf.message import Message

from sensegate_cloud.store.schema import escaped
from sensegate_common.errors import UserError
from sensegate_proto.channels import MAX_BATCH_BYTES
from sensegate_proto.v1.gateway_pb2 import AlertBatch
from sensegate_proto.v1.readings_pb2 import (
    TIME_KIND_HIDDEN,
    TIME_KIND_REPLACED,
    TIME_KIND_UNKNOWN,
    Field,
    Judgement,
    ReadingBatch,
)

Row = dict[str, Any]
# A reading is its series' digest and these cells, with any text as the database holds it.
READING_CELLS = (
    *("arrival", "time", "time_replaced", "time_unknown", "number", "literal"),
    *("trust", "verdict", "reason"),
)
Reading = tuple[bytes, tuple[Any, ...]]

# The limits of one batch.
MAX_READINGS = 200_000
MAX_SERIES = 50_000
MAX_ALERTS = 5000
MAX_TEXT_CHARS = 2048
MAX_STREAM_NAME_CHARS = 200
MAX_UNPACKED_BYTES = 32 * 2**20

_ORIGIN = ("device", "building", "floor", "room", "zone")
_FIELD = ("channel", "unit", "path")
_JUDGEMENT = ("trust", "verdict", "reason")
# The years 1 to 9999, which RFC 3339 can write.
_TIMES = range(-62_135_596_800_000, 253_402_300_800_000)


class ParsedBatch(NamedTuple):
    """A valid batch, which accounts for the numbers from `first` up to `end` in its stream."""

    node: str
    stream: str
    first: int
    end: int
    releases: list[list[Any]]  # the `Reading`s of each, or its alert's `Row`
    series: dict[bytes, Row]  # by digest
    holds_alerts: bool
    rows: int
    size: int  # about how many bytes of text it would store


def parse_batch(node: str, batch: ReadingBatch | AlertBatch, now: float) -> ParsedBatch:
    """Turn a node's batch into rows. Raises UserError for one that can never be stored."""
    try:
        size = batch.ByteSize()
        _check_limit(size, MAX_BATCH_BYTES, "bytes")
        _check_limit(len(batch.stream), MAX_STREAM_NAME_CHARS, "characters in its stream's name")
        if max(batch.first, batch.end) >= 2**62:
            raise ValueError("its numbers are too large")
        series: dict[bytes, Row] = {}
        releases: list[list[Any]]
        if isinstance(batch, AlertBatch):
            releases = [[row] for row in _alerts(node, batch, now)]
        else:
            reader = _ColumnReader(node, batch, int(now))
            releases, series, size = list(reader.releases()), reader.series, size + reader.size
        end = batch.end or batch.first + len(releases)
        if end < batch.first + len(releases):
            raise ValueError("it has more releases than numbers")
    except (ValueError, IndexError) as error:
        raise UserError(f"the batch is malformed: {error}") from error
    rows, holds_alerts = sum(map(len, releases)), isinstance(batch, AlertBatch)
    return ParsedBatch(
        node, batch.stream, batch.first, end, releases, series, holds_alerts, rows, size
    )


def _alerts(node: str, batch: AlertBatch, now: float) -> Iterator[Row]:
    _check_limit(len(batch.alerts), MAX_ALERTS, "alerts")
    for one in batch.alerts:
        if not all(_TIMES.start <= at * 1000 < _TIMES.stop - 1 for at in (one.time, one.time_end)):
            raise ValueError("a time is out of range")
        yield (
            {"node": node, "arrival": now}
            | _checked({"kind": one.kind, "state": one.state, "handle": one.handle})
            | _optional(one, ("time", "time_end", "attribute", "channel", "reason", "rule"))
            | _optional(one.origin, _ORIGIN)
        )


class _ColumnReader:
    """Expands the columns of a ReadingBatch, and collects the series that it uses."""

    def __init__(self, node: str, batch: ReadingBatch, arrival: int) -> None:
        self._node = node
        self._batch = batch
        self._arrival = arrival
        self._digests: dict[tuple[int, int], list[bytes]] = {}
        self._fields: dict[int, list[Row]] = {}
        self.series: dict[bytes, Row] = {}
        self.size = 0

    def releases(self) -> Iterator[list[Reading]]:
        batch, arrival = self._batch, self._arrival
        for column in (batch.values, batch.judgement_indexes, batch.judgements):
            _check_limit(len(column), MAX_READINGS, "readings")
        known = list(map(_judgement_cells, batch.judgements))
        sizes = [judgement.ByteSize() for judgement in batch.judgements]
        self._grow(sum([sizes[index] for index in batch.judgement_indexes]))
        remaining = iter([known[index] for index in batch.judgement_indexes])
        for origin, layout, kind, time, text in zip(
            batch.origin_indexes,
            batch.layout_indexes,
            batch.time_kinds,
            accumulate(batch.time_steps),
            batch.values,
            strict=True,
        ):
            digests = self._digests.get((origin, layout)) or self._add_series(origin, layout)
            values = orjson.loads(text)
            judgements = list(islice(remaining, len(digests)))
            if type(values) is not list or not len(values) == len(judgements) == len(digests):
                raise ValueError("a release does not fit its layout")
            if not {list, dict}.isdisjoint(map(type, values)):
                raise ValueError("a value is nested")
            if time not in _TIMES:
                raise ValueError("a time is out of range")
            shown = None if kind == TIME_KIND_HIDDEN else time
            when = arrival, shown, kind == TIME_KIND_REPLACED, kind == TIME_KIND_UNKNOWN
            yield [
                (digest, when + ((value, None) if type(value) is float else _cells(value)) + judged)
                for digest, value, judged in zip(digests, values, judgements, strict=True)
            ]

    def _add_series(self, origin: int, layout: int) -> list[bytes]:
        place = {"node": self._node} | _optional(self._batch.origins[origin], _ORIGIN)
        digests = self._digests[origin, layout] = []
        if layout not in self._fields:
            fields = self._batch.layouts[layout].fields
            _check_limit(len(fields), MAX_READINGS, "readings")
            self._fields[layout] = list(map(_field_cells, fields))
        for field in self._fields[layout]:
            row = place | field
            text = orjson.dumps(row, option=orjson.OPT_SORT_KEYS)
            digests.append(hashlib.blake2b(text, digest_size=16).digest())
            self.series[digests[-1]] = {"unit_doubtful": False} | row
            self._grow(len(text))
            _check_limit(len(self.series), MAX_SERIES, "series")
        return digests

    def _grow(self, size: int) -> None:
        """Count expanded bytes. Text that is sent once and used by index is stored each time."""
        self.size += size
        _check_limit(self.size, MAX_UNPACKED_BYTES, "bytes of names and reasons")


def _cells(value: object) -> tuple[float | None, str]:
    """The `number` and `literal` of any value but a float."""
    return float(value) if isinstance(value, int) else None, orjson.dumps(value).decode()


def _field_cells(field: Field) -> Row:
    named = _checked({"attribute": field.attribute, "unit_guessed": field.unit_guessed})
    if field.unit_doubtful:  # left out otherwise, so that stored series keep their digests
        named["unit_doubtful"] = True
    return named | _optional(field, _FIELD)


def _judgement_cells(judgement: Judgement) -> tuple[Any, ...]:
    trust, verdict, reason = _optional(judgement, _JUDGEMENT).values()
    return trust, escaped(verdict), escaped(reason)


def _optional(message: Message, names: tuple[str, ...]) -> Row:
    return _checked({n: getattr(message, n) if message.HasField(n) else None for n in names})


def _checked(row: Row) -> Row:
    for name, value in row.items():
        if type(value) is str and len(value) > MAX_TEXT_CHARS:
            raise ValueError(f"its {name} is longer than {MAX_TEXT_CHARS:,} characters")
    return row


def _check_limit(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise ValueError(f"it has more than {limit:,} {things}")
