"""Reads tables and logs of network flows from disk, for `replay` and for emulations.

Any CSV table will do. Two public data sets are also read as they are published: UNSW-NB15, whose
files have no header, and N-BaIoT, whose device and label are in each file's path. The logs are
Zeek's conn.log and Suricata's EVE.
"""

import codecs
import csv
import io
import re
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from datetime import tzinfo
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import orjson

from sensegate_common.errors import UserError
from sensegate_edge.core.readings import BadMessageError, Message
from sensegate_edge.formats.files import open_binary
from sensegate_edge.formats.recording import Unreadable
from sensegate_edge.formats.table import open_table
from sensegate_edge.tasks.flow_logs import STANDARD_COLUMNS, ZeekTsvReader, is_connection, time_span
from sensegate_edge.tasks.flow_records import (
    MAX_MESSAGE_BYTES,
    UNSW_COLUMNS,
    Flow,
    ParsedFlows,
    is_raw_unsw,
    parse_flows,
)
from sensegate_models.federation.frames import Cell

# Danmini_Doorbell/benign_traffic.csv and .../mirai_attacks/ack.csv, or 1.mirai.ack.csv
_NBAIOT_FILE = re.compile(
    r"(?:.*/)?(?P<device>[^/]+)/(?P<kind>benign_traffic|(mirai|gafgyt)_attacks/\w+)\.csv(\.gz)?"
    r"|(?:.*/)?(?P<number>\d+)\.(?P<short>benign|(mirai|gafgyt)\.\w+)\.csv(\.gz)?",
    re.IGNORECASE,
)


class FlowFile(NamedTuple):
    """One open table of flows."""

    path: Path
    columns: Sequence[str]
    rows: Iterator[list[str]]
    read: Callable[[str], Cell]  # parses a cell, with the file's own decimal mark


def flow_files(path: Path) -> Iterator[FlowFile]:
    """A table, or every table under a folder. Read each one's rows before taking the next."""
    paths = [path]
    if path.is_dir():
        if archives := [
            one for one in path.rglob("*_attacks.rar") if not one.with_suffix("").is_dir()
        ]:
            raise UserError(
                f"Unpack {archives[0]} into {archives[0].with_suffix('')}, and any like it."
            )
        paths = sorted(p for p in path.rglob("*") if p.name.lower().endswith((".csv", ".csv.gz")))
        # The publishers put tables that describe the data beside it.
        paths = [one for one in paths if _NBAIOT_FILE.fullmatch(one.absolute().as_posix())] or (
            [one for one in paths if _starts_as_raw_unsw(one)] or paths
        )
        if not paths:
            raise UserError(f"{path} holds no CSV files. Give a table, or a folder of them.")
    for one in paths:
        if _starts_as_raw_unsw(one):
            with closing(_raw_rows(one)) as rows:
                yield FlowFile(one, UNSW_COLUMNS, _checked_unsw_rows(one, rows), str)
            continue
        with open_table(one) as table:
            from_path = {k: v for k, v in _columns_from_path(one).items() if k not in table.columns}
            extra = list(from_path.values())
            cells = (cells + extra for _, cells in table.rows())
            yield FlowFile(one, [*table.columns, *from_path], cells, table.value)


def flow_messages(path: Path, topic: str, arrival: float) -> Iterator[Message]:
    """Each row as a message for the traffic-trust task."""
    for file in flow_files(path):
        for cells in file.rows:
            record = dict(zip(file.columns, map(file.read, cells), strict=True))
            yield Message(topic, orjson.dumps(record), arrival)


def flow_logs(path: Path) -> list[Path]:
    """The file if it is a log of Zeek or Suricata, or every such log under a folder."""
    paths = sorted(one for one in path.rglob("*") if one.is_file()) if path.is_dir() else [path]
    return [one for one in paths if _starts_as_log(one)]


def log_messages(
    paths: Sequence[Path], topic: str, zone: tzinfo, now: float
) -> Iterator[Message | Unreadable]:
    """Each flow as a message that arrives when the flow ends, which is when it can be logged."""
    for path in paths:
        tsv, time = ZeekTsvReader({}), now
        for number, line in enumerate(_lines(path), 1):
            try:
                parsed = parse_flows(line, topic, tsv) if line.strip() else ParsedFlows()
                for record in filter(is_connection, parsed.flows):
                    time = sum(time_span(record, time, zone))
                    yield Message(topic, _without_header(line, record, parsed), time)
            except (BadMessageError, ValueError) as error:
                yield Unreadable(Message(topic, line, time), f"{path.name}, line {number}: {error}")


def _without_header(line: bytes, record: Flow, parsed: ParsedFlows) -> bytes:
    """A line that needs no header, since a replay sorts the lines of many files together."""
    if not parsed.zeek_lines:
        return line
    return "\t".join([str(record.get(name, "-")) for name in STANDARD_COLUMNS]).encode()


def _starts_as_log(path: Path) -> bool:
    try:
        with closing(_lines(path)) as lines:
            first = next((line for line in islice(lines, 100) if line.strip()), b"")
    except UserError:
        return path.name.startswith(("conn.", "eve."))  # reading it will say what is wrong
    first = first.removeprefix(codecs.BOM_UTF8).lstrip()
    try:
        keys = orjson.loads(first).keys()
    except (ValueError, AttributeError):
        return ZeekTsvReader({}).reads("", first)
    return "conn_state" in keys or keys >= {"event_type", "timestamp"}


def _lines(path: Path) -> Generator[bytes, None, None]:
    try:
        with open_binary(path) as file:
            while line := file.readline(MAX_MESSAGE_BYTES + 1):
                yield line
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}. Check the file.") from None


def is_published_layout(path: Path) -> bool:
    """Whether the ordinary table reader cannot be used: for a folder, UNSW-NB15 or N-BaIoT."""
    return path.is_dir() or bool(_columns_from_path(path)) or _starts_as_raw_unsw(path)


def _columns_from_path(path: Path) -> dict[str, str]:
    """The device and label that an N-BaIoT file's path gives to all of its rows."""
    if not (found := _NBAIOT_FILE.fullmatch(path.absolute().as_posix())):
        return {}
    kind = found["kind"] or found["short"]
    label = "0" if kind.lower().startswith("benign") else "1"
    return {"device": found["device"] or f"device-{found['number']}", "label": label}


def _starts_as_raw_unsw(path: Path) -> bool:
    try:
        with closing(_raw_rows(path)) as rows:
            return path.is_file() and is_raw_unsw(next(rows, []))
    except UserError:
        return False  # the table reader will say what is wrong


def _raw_rows(path: Path) -> Generator[list[str], None, None]:
    try:
        with io.TextIOWrapper(open_binary(path), "utf-8-sig", "replace", newline="") as file:
            yield from filter(None, csv.reader(file))
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise UserError(f"Cannot read {path}: {error}. Check the file.") from None


def _checked_unsw_rows(path: Path, rows: Iterator[list[str]]) -> Iterator[list[str]]:
    for number, cells in enumerate(rows, 1):
        if len(cells) != len(UNSW_COLUMNS):
            raise UserError(f"{path}, row {number}: {len(cells)} cells, where UNSW-NB15 has 49.")
        yield cells
