"""Reads Zeek's conn.log and Suricata's EVE log as flat records that have Zeek's column names.

Zeek writes either tab-separated lines under a `#fields` header, or JSON lines. EVE is JSON lines of
many kinds of event, of which only `flow` is used.
"""

import re
from collections.abc import Mapping
from datetime import UTC, tzinfo
from typing import Any

from sensegate_edge.core.timestamps import parse_time
from sensegate_models.federation.frames import Cell
from sensegate_models.traffic.connections import remember

MAX_DURATION_SECONDS = 100_000_000  # three years
MAX_TOPICS = 256  # whose headers are remembered
# The columns with which every conn.log begins, unless its site has removed some.
STANDARD_COLUMNS = tuple(
    """ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes resp_bytes
    conn_state local_orig local_resp missed_bytes history orig_pkts orig_ip_bytes resp_pkts
    resp_ip_bytes""".split()  # noqa: SIM905
)
_CONNECTION_STATES = frozenset(
    "S0 S1 S2 S3 SF REJ RSTO RSTR RSTOS0 RSTRH SH SHR OTH".split()  # noqa: SIM905
)
# A header line, or a time, a connection's id and an address.
_ZEEK_TSV = re.compile(
    rb"#(separator |(set_separator|empty_field|unset_field|path|open|fields|types|close)\t)"
    rb"|\d[\d.:TZ+-]*\t[^\t]*\t[\da-fA-F]*[.:][\da-fA-F.:]*\t\d"
)
_UNSET = frozenset(("-", "(empty)", ""))
_SYN, _RST, _PSH, _ACK = 0x02, 0x04, 0x08, 0x10


class ZeekTsvReader:
    """Reads Zeek's tab-separated lines, under the last header that came on their topic.

    Args:
        headers: For each topic, the columns of its conn.log, which the reader keeps up to date. A
            topic that has had no header has the standard columns.
    """

    def __init__(self, headers: dict[str, list[str]]) -> None:
        self.headers = headers
        self.has_new_header = False
        self._other_logs: dict[str, None] = {}  # the topics that have had another log's header

    def reads(self, topic: str, payload: bytes) -> bool:
        """Whether a message is lines of a Zeek log."""
        if _ZEEK_TSV.match(payload):
            return True
        # A site may put its own columns first. A table has its header and its rows together.
        is_zeek_topic = topic in self.headers or topic in self._other_logs
        return is_zeek_topic and b"\t" in payload and b"\n" not in payload.strip()

    def read(self, topic: str, line: bytes) -> dict[str, Cell] | None:
        """A line's record. None for a header, or a line of another log. May raise ValueError."""
        cells = line.decode(errors="replace").rstrip("\r\n").split("\t")
        if cells[0] == "#fields":
            if "conn_state" in cells:
                self.has_new_header |= self.headers.get(topic) != cells[1:]
                remember(self.headers, topic, cells[1:], MAX_TOPICS)
            else:
                remember(self._other_logs, topic, None, MAX_TOPICS)
        if cells[0].startswith("#") or not line.strip():
            return None
        for columns in (self.headers.get(topic), STANDARD_COLUMNS):
            if columns and len(cells) >= min(len(columns), len(STANDARD_COLUMNS)):
                pairs = zip(columns, cells, strict=False)
                record: dict[str, Cell] = {key: cell for key, cell in pairs if cell not in _UNSET}
                if record.get("conn_state") in _CONNECTION_STATES:
                    return record
        if topic in self._other_logs:
            return None
        raise ValueError(
            f"a line of {len(cells)} cells does not fit the columns of Zeek's conn.log"
        )


def flatten_log_record(record: Mapping[str, Any]) -> dict[str, Cell] | None:
    """The flat form of a nested JSON record of Zeek or Suricata, or None if it is not a flow.

    Raises ValueError if it is from neither.
    """
    if "event_type" in record:
        return _from_eve(record) if record["event_type"] == "flow" else None
    if "conn_state" in record:
        ids = record.get("id")
        nested = {f"id.{key}": cell for key, cell in ids.items()} if isinstance(ids, dict) else {}
        return {k: v for k, v in {**record, **nested}.items() if not isinstance(v, dict | list)}
    if "ts" in record and "uid" in record:  # another of Zeek's logs
        return None
    raise ValueError("a flow record must be one flat JSON object")


def is_connection(record: Mapping[str, Cell]) -> bool:
    """Whether a flat record is in the form of Zeek's conn.log."""
    return "conn_state" in record and ("id.orig_h" in record or "id_orig_h" in record)


def time_span(record: Mapping[str, Cell], arrival: float, zone: tzinfo) -> tuple[float, float]:
    """A connection's start and duration. Without a time, it starts at `arrival`."""
    stated = record.get("ts")
    if (duration := number(record, "duration")) > MAX_DURATION_SECONDS:
        raise ValueError(f"a flow may last at most {MAX_DURATION_SECONDS:,} seconds")
    return arrival if stated is None else parse_time(stated, zone), duration


def number(record: Mapping[str, Cell], column: str) -> float:
    """A count or a duration, which is 0 if it is unset. Raises ValueError if it is neither."""
    cell = record.get(column)
    if not cell or cell in _UNSET:
        return 0
    try:
        value = float(cell)
    except ValueError:
        value = -1
    if not 0 <= value < 2**64:
        raise ValueError(f"{column} must be a number of 0 or more, not {str(cell)[:40]!r}")
    return value


def _from_eve(event: Mapping[str, Any]) -> dict[str, Cell]:
    try:
        flow, protocol = event["flow"], str(event["proto"]).lower().removeprefix("ipv6-")
        start = parse_time(flow.get("start") or event["timestamp"], UTC)
        end = parse_time(flow["end"], UTC) if "end" in flow else start + flow.get("age", 0)
        state, history = "SF" if flow.get("pkts_toclient") else "S0", None
        if protocol == "tcp" and "tcp_flags_tc" in (tcp := event.get("tcp", {})):
            sent, received = (int(tcp.get(f"tcp_flags_{to}", "0"), 16) for to in ("ts", "tc"))
            if received & _RST and not received & (_SYN | _PSH):
                state = "REJ"
            if sent in (_RST, _RST | _ACK):
                history = "R"
            elif sent & _SYN and sent & _PSH:
                history = "SD"
        record = {
            "ts": start,
            "duration": max(end - start, 0),
            "id.orig_h": event["src_ip"],
            "id.orig_p": event.get("icmp_type", event.get("src_port")),
            "id.resp_h": event["dest_ip"],
            "id.resp_p": event.get("dest_port"),
            "proto": protocol,
            "service": event.get("app_proto"),
            "conn_state": state,
            "history": history,
            "orig_pkts": flow.get("pkts_toserver"),
            "orig_ip_bytes": flow.get("bytes_toserver"),
            "resp_pkts": flow.get("pkts_toclient"),
            "resp_ip_bytes": flow.get("bytes_toclient"),
        }
    except KeyError as error:
        raise ValueError(f"a flow event of Suricata must have {error}") from None
    except (TypeError, AttributeError):
        raise ValueError("a flow event of Suricata has a field of the wrong type") from None
    if any(isinstance(cell, dict | list) for cell in record.values()):
        raise ValueError("a flow event of Suricata has a field of the wrong type")
    return record
