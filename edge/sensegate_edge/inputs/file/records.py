"""Splits files into records: the lines of a log, the rows of a table, or an array's items.

A line or row comes with the position after it: a byte offset in a log, or a count of rows.
"""

import math
from codecs import BOM_UTF8
from collections.abc import Generator
from contextlib import closing
from hashlib import blake2b
from pathlib import Path

import orjson

from sensegate_edge.core.readings import Message
from sensegate_edge.core.timestamps import format_time
from sensegate_edge.formats.document import MAX_BYTES
from sensegate_edge.formats.recording import RECORDING_KEYS, Recording, Unreadable
from sensegate_edge.formats.table import Table
from sensegate_edge.inputs.file.content import Content
from sensegate_edge.pipeline.interpret import keywords
from sensegate_edge.pipeline.interpret.payload_times import has_timestamp
from sensegate_edge.pipeline.interpret.tree import normalise_key

MAX_READ_BYTES = MAX_BYTES + 1  # enough to show that a message is over the limit
_SENML_BASE_FIELDS = frozenset(("bn", "bt", "bu", "bv", "bs", "bver"))
# Keys that say when a record was measured, by which device, and what it measures.
_IDENTITY_KEYS = frozenset(
    ("t", "id", "name", "channel", *keywords.TIMES, *keywords.DEVICES, *keywords.NEAR_DEVICES)
)

Records = Generator[tuple[int, Message | Unreadable | None], None, None]  # None holds no data


def log_records(content: Content, start: int, end: int, recording: Recording) -> Records:
    """A line is a message, or a recording's line that wraps one."""
    position = start
    with content.section(start, end) as lines:
        while line := lines.readline(MAX_READ_BYTES):
            position += len(rest := line)
            while len(rest) == MAX_READ_BYTES and not rest.endswith(b"\n"):
                position += len(rest := lines.readline(MAX_READ_BYTES))
            yield position, None if line.isspace() else _unwrapped(line, recording)


def table_records(content: Content, end: int, path: Path, recording: Recording) -> Records:
    """Every row from the top. Raises UserError if the file cannot be read as a table."""
    with closing(Table(path, lambda: content.section(0, end))) as table:
        for position, row in enumerate(recording.read_table(table), 1):
            if isinstance(row, Message) and not math.isnan(row.arrival):
                stamp = format_time(row.arrival).encode()
                row.payload = b'{"timestamp":"%s",%s' % (stamp, row.payload[1:])
            yield position, row


def array_records(payload: bytes) -> list[bytes]:
    """The items of a JSON array, if each would mean the same with others left out. Else nothing.

    Each must be an object with its own time. Items that only their position tells apart do not
    qualify, and neither does SenML, whose base fields carry over from one item to the next.
    """
    text = payload.removeprefix(BOM_UTF8).lstrip()
    if not text.startswith(b"[") or len(payload) > MAX_BYTES:
        return []
    records: dict[bytes, bytes] = {}
    try:
        for item in orjson.loads(text):
            if not isinstance(item, dict) or not _SENML_BASE_FIELDS.isdisjoint(item):
                return []
            identity = orjson.dumps(
                {key: value for key, value in item.items() if normalise_key(key) in _IDENTITY_KEYS},
                option=orjson.OPT_SORT_KEYS,
            )
            if identity in records or not has_timestamp(identity):
                return []
            records[identity] = orjson.dumps(item)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return []
    return list(records.values())


def digest(record: Message | Unreadable) -> int:
    """64 bits that are the same wherever in a file the record stands."""
    message = record.message if isinstance(record, Unreadable) else record
    source = ascii((message.topic, message.device, message.place[:], message.time)).encode()
    return int.from_bytes(blake2b(source + message.payload.strip(), digest_size=8).digest())


def _unwrapped(line: bytes, recording: Recording) -> Message:
    if b'"payload"' in line:
        recorded = next(recording.read_lines([line]))
        if (
            isinstance(recorded, Message)
            and orjson.loads(line.removeprefix(BOM_UTF8)).keys() <= RECORDING_KEYS
        ):
            recorded.time = None if math.isnan(recorded.arrival) else recorded.arrival
            return recorded
    return Message(recording.topic or "", line, 0)
