"""Parses the flow records in a message: JSON (an object, an array or lines), CSV, or Zeek's TSV.

Each record is parsed and checked alone, so that a bad one does not cost the others.
"""

import codecs
import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import orjson

from sensegate_edge.core.readings import BadMessageError
from sensegate_edge.formats.numbers import read_number
from sensegate_edge.formats.table import guess_delimiter
from sensegate_edge.tasks.flow_logs import ZeekTsvReader, flatten_log_record
from sensegate_models.federation.column_statistics import MAX_COLUMNS
from sensegate_models.federation.frames import Cell

Flow = dict[str, Cell]

MAX_MESSAGE_BYTES = 1 << 20
MAX_RECORD_BYTES = 1 << 16  # as JSON; records are read back for training hundreds at a time
MAX_NAME_LENGTH = 200  # of a column; every name is sent to the cloud
_MAX_LINES_IN_A_ROW = 20  # a quoted CSV cell may hold line breaks
# UNSW-NB15_1.csv to _4.csv have no header. Their columns are listed in a file of their own.
UNSW_COLUMNS = tuple(
    """srcip sport dstip dsport proto state dur sbytes dbytes sttl dttl sloss dloss service sload
    dload spkts dpkts swin dwin stcpb dtcpb smeansz dmeansz trans_depth res_bdy_len sjit djit stime
    ltime sintpkt dintpkt tcprtt synack ackdat is_sm_ips_ports ct_state_ttl ct_flw_http_mthd
    is_ftp_login ct_ftp_cmd ct_srv_src ct_srv_dst ct_dst_ltm ct_src_ltm ct_src_dport_ltm
    ct_dst_sport_ltm ct_dst_src_ltm attack_cat label""".split()  # noqa: SIM905
)
_IPV4_ADDRESS = re.compile(r"\d{1,3}(\.\d{1,3}){3}")
# The usual names of the column that identifies the device, best first, without punctuation.
_DEVICE_COLUMNS = (
    r"device(id|name)?",
    r"(src|source)(ip|addr|address|ipaddress)|idorigh|ipv4srcaddr|saddr|ipsrc(host)?",
    r"(src|source)mac|ethsrc",
)
_NOT_FLOWS = "flows must be JSON, CSV with a header, or lines of Zeek's conn.log"


@dataclass
class ParsedFlows:
    """The records of one message.

    Attributes:
        flows: The good ones.
        bad_lines: The text of the others.
        problem: What is wrong with the first of those.
        header: The header line of a CSV message, or nothing.
        zeek_lines: Of a message in Zeek's TSV, the line of each flow.
    """

    flows: list[Flow] = field(default_factory=list)
    bad_lines: list[bytes] = field(default_factory=list)
    problem: str = ""
    header: list[bytes] = field(default_factory=list)
    zeek_lines: list[bytes] = field(default_factory=list)

    @property
    def bad_payload(self) -> bytes:
        """The bad records, as a message of their own."""
        return b"\n".join(self.header + self.bad_lines)

    def add(self, record: object) -> None:
        """Add a parsed record, unless it is a log's event of another kind. May raise ValueError."""
        if not isinstance(record, dict) or {dict, list}.isdisjoint(map(type, record.values())):
            self.flows.append(_checked(record))
        elif flat := flatten_log_record(record):
            self.flows.append(_checked(flat))

    def refuse(self, index: int, error: Exception) -> None:
        """Note that one of the `flows` has turned out to be of no use."""
        flow = self.flows[index]
        if self.header:
            row = io.StringIO()
            delimiter = guess_delimiter([self.header[0].decode()])
            csv.writer(row, delimiter=delimiter, lineterminator="").writerow(flow.values())
            self.add_bad(row.getvalue().encode(), error)
        else:
            self.add_bad(self.zeek_lines[index] if self.zeek_lines else orjson.dumps(flow), error)

    def add_bad(self, line: bytes, error: Exception) -> None:
        """Note a record that cannot be read."""
        self.bad_lines.append(line)
        self.problem = self.problem or str(error)


def parse_flows(payload: bytes, topic: str = "", tsv: ZeekTsvReader | None = None) -> ParsedFlows:
    """Raises BadMessageError if the message is too large, or if all of its records are bad.

    Args:
        tsv: Remembers Zeek's header from one message on the topic to the next.
    """
    if len(payload) > MAX_MESSAGE_BYTES:
        raise BadMessageError(f"a message of flows may have at most {MAX_MESSAGE_BYTES} bytes")
    payload = payload.removeprefix(codecs.BOM_UTF8).lstrip()
    tsv = tsv or ZeekTsvReader({})
    if payload.startswith((b"{", b"[")):
        parsed = _parse_json(payload)
    elif tsv.reads(topic, payload):
        parsed = _parse_zeek_tsv(payload, topic, tsv)
    else:
        parsed = _parse_csv(payload)
    if parsed.bad_lines and not parsed.flows:
        raise BadMessageError(f"{_NOT_FLOWS}: {parsed.problem}")
    return parsed


def normalise_column_name(name: str) -> str:
    """Lower case with single spaces, so that sites that write a name differently agree."""
    return " ".join(name.lower().split())


@lru_cache(maxsize=32)
def find_device_column(names: tuple[str, ...]) -> str | None:
    """The column that says which device a flow came from, if one has a usual name."""
    for pattern in _DEVICE_COLUMNS:
        for name in names:
            if re.fullmatch(pattern, re.sub(r"[\W_]", "", name)):
                return name
    return None


def is_raw_unsw(cells: Sequence[str]) -> bool:
    """Whether this is a row of one of UNSW-NB15's headerless files."""
    return len(cells) == len(UNSW_COLUMNS) and all(
        _IPV4_ADDRESS.fullmatch(cells[i]) for i in (0, 2)
    )


def _checked(record: object) -> Flow:
    """The record with its column names normalised. Raises ValueError if it is no flow record."""
    if not isinstance(record, dict):
        raise ValueError("a flow record must be one flat JSON object")
    if len(record) > MAX_COLUMNS:
        raise ValueError(f"a flow record may have at most {MAX_COLUMNS} columns")
    if len(orjson.dumps(record)) > MAX_RECORD_BYTES:
        raise ValueError(f"a flow record may have at most {MAX_RECORD_BYTES} bytes")
    return dict(zip(_column_names(tuple(record)), record.values(), strict=True))


@lru_cache(maxsize=32)
def _column_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if any(len(name) > MAX_NAME_LENGTH for name in names):
        raise ValueError(f"a column's name may have at most {MAX_NAME_LENGTH} characters")
    return tuple(map(normalise_column_name, names))


def _parse_json(payload: bytes) -> ParsedFlows:
    parsed = ParsedFlows()
    try:
        document = orjson.loads(payload)
        for record in document if isinstance(document, list) else [document]:
            parsed.add(record)
    except ValueError:  # it is JSON lines, or some of its records are bad
        parsed.flows.clear()
        for text in _split_json(payload):
            try:
                parsed.add(orjson.loads(text))
            except ValueError as error:
                parsed.add_bad(text, error)
    return parsed


def _split_json(payload: bytes) -> list[bytes]:
    """The text of each record, whether good or bad.

    The standard parser can split an array that holds NaN, 1e999 or broken Unicode, all of which
    make orjson refuse the whole of it.
    """
    try:
        document = json.loads(payload.decode(errors="surrogateescape"), parse_int=_int_or_float)
        records = document if isinstance(document, list) else [document]
        return [json.dumps(record).encode() for record in records]
    except (ValueError, RecursionError):
        return [line for line in payload.splitlines() if line.strip()]


def _int_or_float(digits: str) -> int | float:
    """As orjson reads integers. Python would refuse one that has thousands of digits."""
    return int(digits) if len(digits) <= 20 else float(digits)


def _parse_zeek_tsv(payload: bytes, topic: str, tsv: ZeekTsvReader) -> ParsedFlows:
    parsed = ParsedFlows()
    for line in payload.splitlines():
        try:
            if record := tsv.read(topic, line):
                parsed.flows.append(record)
                parsed.zeek_lines.append(line)
        except ValueError as error:
            parsed.add_bad(line, error)
    return parsed


def _parse_csv(payload: bytes) -> ParsedFlows:
    lines = payload.splitlines()
    try:
        header_line = lines[0].decode() if lines else ""
        delimiter = guess_delimiter([header_line])
        names = next(csv.reader([header_line], delimiter=delimiter))
    except (ValueError, csv.Error) as error:
        raise BadMessageError(f"{_NOT_FLOWS}: {error}") from None
    index = 1
    if is_raw_unsw(names):
        names, index = list(UNSW_COLUMNS), 0
    parsed = ParsedFlows(header=lines[:index] or [delimiter.join(names).encode()])
    has_names = all(read_number(name, ".") is None for name in names)
    while has_names and index < len(lines):
        # After a bad row, reading starts again at its second line, so that an unclosed quote
        # cannot swallow the rows below it.
        following = (line.decode() + "\n" for line in lines[index : index + _MAX_LINES_IN_A_ROW])
        reader = csv.reader(following, delimiter=delimiter, strict=True)
        try:
            if "".join(cells := next(reader)).strip():
                parsed.flows.append(_checked(_csv_record(names, cells, delimiter)))
            index += reader.line_num
        except (ValueError, csv.Error) as error:
            parsed.add_bad(lines[index], error)
            index += 1
    if not (parsed.flows or parsed.bad_lines):
        raise BadMessageError(f"{_NOT_FLOWS}: there is no row of column names with rows under it")
    return parsed


def _csv_record(names: list[str], cells: list[str], delimiter: str) -> Flow:
    if len(cells) != len(names):
        raise ValueError(f"a row has {len(cells)} cells under {len(names)} column names")
    return {
        name: _csv_value(cell.strip(), delimiter) for name, cell in zip(names, cells, strict=True)
    }


def _csv_value(cell: str, delimiter: str) -> Cell:
    number = read_number(cell, "," if "," in cell and delimiter != "," else ".")
    return (cell or None) if number is None else number
