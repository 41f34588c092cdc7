"""Flow logs of a benign device, in each of the formats that Zeek and Suricata write."""

import json
from datetime import UTC, datetime
from random import Random

from scripts.bench.traffic_attacks import HOUR, Row, exchange

from sensegate_edge.core.readings import Message
from sensegate_edge.tasks.flow_logs import STANDARD_COLUMNS

DEVICE, START = "192.168.7.30", 1_772_000_000.0
COLUMNS = (*STANDARD_COLUMNS, "tunnel_parents")
HEADER = ["#separator \\x09", "#path\tconn", "\t".join(("#fields", *COLUMNS)), "#types\ttime"]


def benign_rows(hours, start=START):
    """A thermostat, which asks DNS and reports to its vendor every five minutes."""
    for time in range(int(start), int(start + hours * HOUR), 300):
        yield Row(time, "192.168.7.1", 53, "udp", "SF", 0.01, (1, 70), (1, 130))
        yield exchange(time + 1, "198.51.100.7", 443, 2100, 5200)


def messages(rows, device=DEVICE):
    return [Message("flows/x", row.line(device), row.time + row.duration) for row in rows]


def attack(kind, start, seed=0):
    return list(kind(Random(seed), start))


def iso(time, suffix="Z"):
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f") + suffix


def as_tsv(row, device=DEVICE):
    return row.line(device).decode()


def as_json(row, device=DEVICE, time=float, **extra):
    cells = zip(COLUMNS, as_tsv(row, device).split("\t"), strict=True)
    record = {key: int(cell) if cell.isdigit() else cell for key, cell in cells if cell != "-"}
    return json.dumps(record | {"ts": time(row.time), "duration": row.duration} | extra)


def as_eve(row, device=DEVICE):
    flow = {
        **dict(zip(("pkts_toserver", "bytes_toserver"), row.sent, strict=True)),
        **dict(zip(("pkts_toclient", "bytes_toclient"), row.received, strict=True)),
        "start": iso(row.time, "+0000"),
        "end": iso(row.time + row.duration, "+0000"),
    }
    event = {"timestamp": iso(row.time + 60, "+0000"), "event_type": "flow", "flow": flow}
    event |= {"src_ip": device, "src_port": 40000, "dest_ip": row.peer, "dest_port": row.port}
    if row.protocol == "tcp":
        sent, received = {"SF": ("1b", "1b"), "REJ": ("02", "14")}.get(row.state, ("02", "00"))
        event["tcp"] = {"tcp_flags_ts": sent, "tcp_flags_tc": received}
    return json.dumps(event | {"proto": row.protocol.upper()})
