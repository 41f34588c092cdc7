"""Measure cold operator commands against a real cloud with many nodes and readings."""

import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click

from sensegate_cloud.server import OPERATOR_FILE
from sensegate_cloud.store import nodes
from sensegate_cloud.store.database import DATABASE_FILE, Database

SENSEGATE = (sys.executable, "-m", "sensegate_cloud")


class Cost(NamedTuple):
    wall: float  # seconds
    cpu: float
    peak: float  # MB
    cloud_cpu: float
    cloud_peak: float  # so far


def fill(folder: Path, fleet: int, rows: int) -> None:
    with closing(Database.in_folder(folder)) as database, database.engine.begin() as connection:
        for number in range(fleet):
            nodes.enrol(connection, f"n{number}", "", 0, {"site": f"s{number % 20}", "ring": "a"})
    with closing(sqlite3.connect(folder / DATABASE_FILE)) as made:
        made.executescript(f"""
            PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-200000;
            INSERT INTO series (digest, node, device, room, attribute, unit, unit_guessed)
                SELECT randomblob(16), name, 'lab-7', '413', 'co2', 'ppm', 0 FROM nodes;
            WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT {rows})
            INSERT INTO readings (series_id, arrival, time, time_replaced, number, trust, verdict)
                SELECT 1 + i % {fleet}, i / 100, i * 10, 0, 400.5 + i % 97, 0.98, 'trusted' FROM n;
            INSERT INTO alerts (node, arrival, kind, state, handle)
                SELECT name, 0, 'silent', column1, 'h' FROM nodes, (VALUES ('cleared'), ('raised'));
        """)


def usage_of(pid: int) -> tuple[float, float]:
    """A running process's CPU seconds and peak MB."""
    stat = Path(f"/proc/{pid}/stat").read_text().split()
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return (int(stat[13]) + int(stat[14])) / os.sysconf("SC_CLK_TCK"), int(peak) / 1024


def measure(server: int, folder: Path, line: str, times: int = 1) -> Cost:
    runs = []
    for _ in range(times):
        began, before, peak = time.monotonic(), usage_of(server)[0], 0.0
        words = [*SENSEGATE, *line.split(), "--state-dir", str(folder)]
        child = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        # The child's own figure for its peak would include this process's, from before exec.
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            status = Path(f"/proc/{child.pid}/status").read_text().partition("VmHWM:")[2]
            peak = int(status.split()[0]) / 1024 if status else peak
            time.sleep(0.01)
        if ended[1]:
            raise click.ClickException(f"{line} has failed")
        cpu = ended[2].ru_utime + ended[2].ru_stime
        runs.append((time.monotonic() - began, cpu, peak, usage_of(server)[0] - before))
    wall, cpu, peak, served = map(median, zip(*runs, strict=True))
    return Cost(wall, cpu, peak, served, usage_of(server)[1])


@contextmanager
def serving(folder: Path, *options: str) -> Iterator[int]:
    """Yields the cloud's process id."""
    ports = ("--listen", "127.0.0.1:0", "--web", "127.0.0.1:0")
    command = [*SENSEGATE, "serve", "--state-dir", str(folder), *ports, *options]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as cloud:
        try:
            while not (folder / OPERATOR_FILE).exists() and cloud.poll() is None:
                time.sleep(0.1)
            yield cloud.pid
        finally:
            cloud.terminate()


@click.command(help=__doc__)
@click.option("--rows", default=10_000_000, show_default=True)
def main(rows: int) -> None:
    exports = (f"readings export --format {one} --limit {rows // 10}" for one in ("csv", "parquet"))
    with TemporaryDirectory() as name:
        fill(folder := Path(name), 1000, rows)
        with serving(folder) as cloud:
            for line in ("policy set 2124 --all", "nodes list", *exports, "readings list --json"):
                cost = measure(cloud, folder, line, 7 if line == "nodes list" else 1)
                click.echo(
                    f"{line}: {cost.wall:.2f} s; command {cost.cpu:.2f} CPU s, {cost.peak:.0f} MB; "
                    f"cloud {cost.cloud_cpu:.2f} CPU s, {cost.cloud_peak:.0f} MB"
                )


if __name__ == "__main__":
    main()
