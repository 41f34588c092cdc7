"""Reads a recording as messages, for `replay`, `translate` and the file input.

A recording is a CSV table, or JSON Lines of {"topic", "payload", "time"}. A binary payload is
written as "payload_base64".
"""

import codecs
import logging
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import tzinfo
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from sensegate_common.errors import UserError
from sensegate_edge.core.readings import Message, Place
from sensegate_edge.core.text import valid_text
from sensegate_edge.core.timestamps import DateOrder, parse_time
from sensegate_edge.formats.files import open_binary
from sensegate_edge.formats.repeated_hour import RepeatedHour
from sensegate_edge.formats.table import Table, open_table
from sensegate_edge.formats.table_columns import ColumnRoles, find_roles
from sensegate_edge.formats.table_headers import Header
from sensegate_edge.formats.table_times import time_reader

log = logging.getLogger(__name__)
_warn_once = lru_cache(maxsize=256)(log.warning)  # a table that grows is read many times

_SOURCE_KEYS = frozenset(("device", *Place._fields))
RECORDING_KEYS = _SOURCE_KEYS | {"topic", "payload", "payload_base64", "time"}

TimeReader = Callable[[str], float]


class Unreadable(NamedTuple):
    """A line that is no message. It is set aside like a bad one."""

    message: Message
    reason: str


@dataclass(frozen=True)
class Recording:
    """How to read a recording. Each message's `arrival` is the time of its line or row."""

    zone: tzinfo  # of times that name none
    start: float  # the time of lines that come before any that has one
    topic: str | None = None
    time_column: str | None = None
    device_column: str | None = None
    date_order: DateOrder | None = None  # of dates such as 01/02/2024
    skips_bad_rows: bool = False  # a malformed row is `Unreadable`, and does not raise UserError

    def read(self, path: Path) -> Iterator[Message | Unreadable]:
        with open_binary(path) as file:
            if file.peek(4096).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
                yield from self.read_lines(file)
                return
        with open_table(path) as table:
            yield from filter(None, self.read_table(table))

    def read_lines(self, lines: Iterable[bytes]) -> Iterator[Message | Unreadable]:
        time = self.start
        for number, line in enumerate(lines, 1):
            if line.isspace():
                continue
            try:
                message = self._message(line.removeprefix(codecs.BOM_UTF8), time)
            except ValueError as error:
                yield Unreadable(Message(self.topic or "", line, time), f"line {number}: {error}")
            else:
                time = message.arrival
                yield message

    def _message(self, line: bytes, last_time: float) -> Message:
        record = orjson.loads(line)
        if not isinstance(record, dict) or record.keys().isdisjoint(("payload", "payload_base64")):
            raise ValueError('not an object with a "payload"')
        time = record.get("time")
        message = Message(
            str(record.get("topic") or self.topic or ""),
            _payload(record),
            last_time if time is None else parse_time(time, self.zone, self.date_order),
        )
        if not _SOURCE_KEYS.isdisjoint(record):
            message.device, *place = (
                None if record.get(key) is None else str(record[key])
                for key in ("device", *Place._fields)
            )
            message.place = Place(*place)
        return message

    def read_table(self, table: Table) -> Iterator[Message | Unreadable | None]:
        """Each row is a message. Columns for its time, device, topic and place are taken out.

        A row that changes the header gives None, for callers that count rows to resume.
        """
        for option in filter(None, (self.time_column, self.device_column)):
            table.column(option)
        name = valid_text(table.path.name.partition(".")[0])

        @lru_cache(maxsize=4096)
        def source(*cells: str) -> tuple[str, str | None, Place]:
            device, topic, *parts = (cell or None for cell in cells)
            place = Place(*parts)
            return topic or self.topic or name, device or place.room, place

        @lru_cache(maxsize=64)
        def columns_under(names: Header) -> tuple[ColumnRoles, TimeReader | None, RepeatedHour]:
            """Worked out from the first row read. Headers that differ only in line share it."""
            first = [*(cells or ()), *[""] * len(names.columns)][: len(names.columns)]
            roles = find_roles(table, names, first, self.time_column, self.device_column)
            zone = table.zone_of(names, roles.times, self.zone)
            reader = self._time_reader(table, names, roles.times, zone)
            return roles, reader, repeated_hours.setdefault(zone, RepeatedHour(zone))

        repeated_hours: dict[tzinfo, RepeatedHour] = {}
        time, current, is_timed = self.start, None, False
        for header, number, cells in table.rows_with_headers():
            if cells is None:
                if current or header.line != number:
                    yield None
                continue
            if len(cells) < len(header.columns):
                reason = (
                    f"line {number}: {len(cells)} cells under {len(header.columns)} column names, "
                    "so it is unknown which are missing"
                )
                yield Unreadable(Message(self.topic or name, orjson.dumps(cells), time), reason)
                continue
            if header is not current:
                current = header
                roles, reader, repeated_hour = columns_under(header._replace(line=0))
                is_timed = is_timed or reader is not None
                if not is_timed:
                    _warn_once(
                        "%s has no time column, so its rows take the present time.", table.path
                    )
            topic, device, place = source(
                "/".join([cells[at] for at in roles.device if cells[at]]),
                *["" if at is None else cells[at] for at in roles.source],
            )
            try:
                table.check_row(header, number, cells)
                if is_timed and not reader:
                    raise UserError(
                        f"{table.path}, line {number}: the header on line {header.line} has no "
                        "time column. Add one, or start a new file with that header."
                    )
                values = roles.read_fields(cells)
            except UserError as error:
                if not self.skips_bad_rows:
                    raise
                yield Unreadable(Message(topic, orjson.dumps(cells), time), str(error))
                continue
            message = Message(topic, orjson.dumps(values), time, device, place)
            try:
                if reader:
                    text = roles.time_text(cells)
                    time = repeated_hour.resolve((topic, device), text, reader(text))
                    message.arrival = time
            except ValueError as error:
                yield Unreadable(message, f"line {number}: {error}")
            else:
                if values:
                    yield message

    def _time_reader(
        self, table: Table, header: Header, times: list[int], zone: tzinfo
    ) -> TimeReader | None:
        if not times:
            return None
        has_own_columns = len(times) > 2  # for the year, the month and the day
        order = self.date_order or (None if has_own_columns else table.order_of(header, times))
        return time_reader(zone, order)


def _payload(record: dict[str, Any]) -> bytes:
    if "payload" in record:
        payload = record["payload"]
        return payload.encode() if isinstance(payload, str) else orjson.dumps(payload)
    try:
        return b64decode(record["payload_base64"], validate=True)
    except (ValueError, TypeError):
        raise ValueError('its "payload_base64" is not base64') from None
