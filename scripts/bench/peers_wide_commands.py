"""Benchmark: the CPU time and peak memory of whole commands, at two sizes of input."""

import csv
import json
import math
import random
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from scripts.bench import operator_commands
from scripts.bench.operator_commands import SENSEGATE
from scripts.bench.peers_work import START, Row, Setup, recorded_flows

_SCALES = (1, 10)
_OPERATOR_COMMANDS = (
    "nodes list",
    "nodes show n7",
    "policy set 2124 --all",
    "alerts list",
    "readings list -l site=s3",
    "readings export",
)
# A child's peak includes its parent's, so a bare Python starts it.
_METER = """
import os, sys
usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print("\\n", usage[1], usage[2].ru_utime + usage[2].ru_stime, usage[2].ru_maxrss / 1024)
"""


def survey(setup: Setup) -> Iterator[Row]:
    agent = setup.agent, "-m", "sensegate_edge"
    yield from command_cost("sensegate-edge --help", *agent, "--help")
    yield from command_cost("sensegate --help", *SENSEGATE, "--help")
    for scale in _SCALES:
        yield from _operator_commands(setup.subfolder(f"cloud-{scale}"), scale)
    out = "--out", setup.folder / "results"
    for scale in _SCALES:
        table = _write_table(setup.folder / "rooms.csv", _rooms(days=3 * scale))
        columns = table, "--sensor", "room", "--time", "time", "--value", "temperature"
        yield from command_cost(f"score, {3 * scale} days", *agent, "score", *columns)
        study = *SENSEGATE, "study"
        yield from command_cost(f"study trust, {3 * scale} days", *study, "trust", *columns, *out)
        yield from command_cost(f"study privacy, {3 * scale} days", *study, "privacy", table, *out)
    for rows in (10_000 * scale for scale in _SCALES):
        flows = (json.loads(one["payload"]) for one in recorded_flows(rows))
        table = _write_table(setup.folder / "flows.csv", flows)
        emulate = "emulate", "table", table, "--label", "label", "--rounds", 20
        yield from command_cost(f"emulate table, {rows:,} rows", *SENSEGATE, *emulate)


def _operator_commands(folder: Path, scale: int) -> Iterator[Row]:
    """Each figure is the command's and the cloud's together."""
    fleet, rows = 1000 * scale, 100_000 * scale
    operator_commands.fill(folder, fleet, rows)
    with operator_commands.serving(folder) as cloud:
        for line in _OPERATOR_COMMANDS:
            cost = operator_commands.measure(cloud, folder, line)
            yield Row(f"{line}, {fleet:,} nodes", "s", cost.cpu + cost.cloud_cpu)
    yield Row(f"  the cloud's peak, {rows:,} readings", "MiB", cost.cloud_peak)


def command_cost(work: str, *command: object) -> Iterator[Row]:
    metered = [sys.executable, "-Sc", _METER, *map(str, command)]
    ended = subprocess.run(metered, capture_output=True, text=True, check=True)
    status, seconds, peak = map(float, ended.stdout.splitlines()[-1].split())
    if status:
        raise RuntimeError(f"{work} has failed: {ended.stderr}")
    yield Row(work, "s", seconds)
    yield Row("  its peak", "MiB", peak)


def _rooms(days: int) -> Iterator[dict[str, Any]]:
    """Ten rooms on two floors, read every five minutes."""
    rng = random.Random(0)
    for time in range(START, START + days * 86400, 300):
        for room in range(10):
            use = max(math.sin(time * math.tau / 86400 + room / 5), 0)
            yield {
                "time": time,
                "room": f"r{room}",
                "floor": room % 2,
                "co2": round(rng.gauss(450 + 400 * use, 15)),
                "temperature": round(rng.gauss(20 + 2 * use, 0.05), 2),
                "occupancy": int(use > 0.5),
            }


def _write_table(path: Path, rows: Iterable[dict[str, Any]]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        for number, row in enumerate(rows):
            writer.writerows([row.values()] if number else [row, row.values()])
    return path
