"""Reading Zeek's and Suricata's logs as connections of local devices."""

import gzip
import json
from contextlib import suppress
from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripts.bench.traffic_attacks import Row, exchange

from sensegate_edge.core.readings import BadMessageError, Message
from sensegate_edge.tasks.flow_connections import ConnectionReader
from sensegate_edge.tasks.flow_files import flow_logs, log_messages
from sensegate_edge.tasks.flow_logs import ZeekTsvReader, is_connection
from sensegate_edge.tasks.flow_records import parse_flows
from sensegate_models.traffic.connections import Connection
from support.traffic import COLUMNS, DEVICE, HEADER, START, as_eve, as_json, as_tsv, iso

ROWS = [
    exchange(START, "203.0.113.9", 443, 900, 4000)._replace(duration=2.5),
    Row(START + 5, "192.168.7.8", 23),
    Row(START + 6, "203.0.113.9", 22, state="REJ", received=(1, 40)),
]
EXPECTED = [
    Connection(START, 2.5, "203.0.113.9", False, "tcp", 443, True, 5, 900, 6, 4000),
    Connection(START + 5, 0, "192.168.7.8", True, "tcp", 23, False, 1, 40, 0, 0),
    Connection(START + 6, 0, "203.0.113.9", False, "tcp", 22, False, 1, 40, 1, 40),
]
TSV = [as_tsv(row) for row in ROWS]
DNS_LINE = f"{START}\tCy\t{DEVICE}\t5000\t192.168.7.1\t53\tudp\t77\texample.org"
LOGS = {
    "tsv": [*HEADER, *TSV, "#close\t2026-02-25-07-00-00"],
    "no header": TSV,
    "Windows": ["\ufeff" + HEADER[0] + "\r", *(line + "\r" for line in HEADER[1:] + TSV)],
    "labels": [
        HEADER[2] + "   label   detailed-label",
        *(line[:-1] + "(empty)   Malicious   C&C" for line in TSV),
    ],
    "other columns": [
        "\t".join(("#fields", "site", *reversed(COLUMNS))),
        *("\t".join(("north", *reversed(line.split("\t")))) for line in TSV),
    ],
    "beside dns.log": [*HEADER, TSV[0], "#fields\tts\tuid\tquery", DNS_LINE, *TSV[1:]],
    "json": [as_json(row, tunnel_parents=[]) for row in ROWS],
    "json, ISO times": [as_json(row, time=iso) for row in ROWS],
    "json, milliseconds": [as_json(row, time=lambda t: int(t * 1000)) for row in ROWS],
    "json, underscores": [as_json(row).replace('"id.', '"id_') for row in ROWS],
    "eve": [
        json.dumps({"timestamp": iso(START), "event_type": "stats", "stats": {"uptime": 8}}),
        *map(as_eve, ROWS),
        as_eve(ROWS[0]).replace('"event_type": "flow"', '"event_type": "alert"'),
    ],
}


def read(payloads, local_networks=(), ignore=()):
    tsv, reader = ZeekTsvReader({}), ConnectionReader(local_networks, ignore, (), UTC)
    parsed = [parse_flows(payload.encode(), "flows/x", tsv) for payload in payloads]
    assert not any(one.bad_lines for one in parsed)
    return [reader.read(flow, 0) for one in parsed for flow in one.flows if is_connection(flow)]


@pytest.mark.parametrize("name", LOGS)
def test_every_format_gives_the_same_connections(tmp_path, name):
    lines = LOGS[name]
    (path := tmp_path / "conn.09:00:00-10:00:00.log.gz").write_bytes(
        gzip.compress("\n".join(lines).encode())
    )
    replayed = list(log_messages(flow_logs(tmp_path), "flows/x", UTC, 0))
    assert flow_logs(path) == [path]
    assert [message.arrival for message in replayed] == [one.end for one in EXPECTED]
    for payloads in (lines, ["\n".join(lines)], [one.payload.decode() for one in replayed]):
        assert [(flow.device, flow.connection) for flow in read(payloads)] == [
            (DEVICE, one) for one in EXPECTED
        ]


def test_a_recording_or_a_table_is_no_log(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"topic": "flows/x", "payload": as_eve(ROWS[0])}))
    (tmp_path / "b.csv").write_text("# a comment\nbytes,label\n1,0\n")
    assert flow_logs(tmp_path) == []


def test_a_bad_line_of_a_log_is_set_aside_alone(tmp_path):
    (path := tmp_path / "conn.log").write_text("\n".join([TSV[0], TSV[1][:60], TSV[2]]))
    first, bad, last = log_messages([path], "flows/x", UTC, 0)
    assert isinstance(first, Message) and isinstance(last, Message)
    assert "conn.log, line 2" in bad.reason and "does not fit" in bad.reason


def test_only_local_devices_are_judged():
    def is_judged(device, *earlier, settings=(), **extra):
        return bool(read([*earlier, as_json(ROWS[0], device, **extra)], *settings)[-1])

    assert all(map(is_judged, ["10.1.2.3", "172.31.0.9", "fd00::5", "FE80::1"]))
    assert not any(map(is_judged, ["198.51.100.4", "172.32.0.9", "0.0.0.0", "::", "2001:db8::5"]))
    assert is_judged("198.51.100.4", local_orig=True)
    assert is_judged("198.51.100.4", settings=[["198.51.100.0/24"]])
    assert not is_judged("10.1.2.3", settings=[[], ["10.1.2.3"]])
    assert is_judged("2001:db8::5", as_json(Row(START, "ff02::fb", 5353, "udp"), "2001:db8::6"))


@pytest.mark.parametrize(
    ("row", "extra"),
    [
        (Row(START, "239.255.255.250", 1900, "udp"), {}),
        (Row(START, "192.168.7.255", 137, "udp"), {}),
        (Row(START, "ff02::fb", 5353, "udp"), {}),
        (Row(START, "203.0.113.9", 3, "icmp"), {"id.orig_p": 3}),
        (Row(START, "203.0.113.9", 5555, state="RSTOS0"), {"history": "R"}),
        (Row(START, "192.168.7.8", 5555, "udp"), {"id.orig_p": 53}),
    ],
)
def test_multicast_and_replies_are_no_attempts(row, extra):
    [flow] = read([as_json(row, **extra)])
    assert (flow.device, flow.connection) == (DEVICE, None)


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


@given(st.sampled_from([as_json, as_eve]), st.data())
def test_a_damaged_record_is_read_or_refused_with_a_reason(form, data):
    record = json.loads(form(ROWS[0]))
    part = data.draw(st.sampled_from([record, record.get("flow", record)]))
    part[data.draw(st.sampled_from(sorted(part)))] = data.draw(JUNK)
    with suppress(BadMessageError, ValueError):
        for flow in filter(None, read([json.dumps(record)])):
            assert 0 <= flow.end < float("inf")
