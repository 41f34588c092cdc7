"""Measures the CPU and memory of replaying flow logs: python -m scripts.bench.traffic_load

Each log has benign devices, and one that scans a new address with each of its flows.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

import click
from scripts.bench.traffic_attacks import Row, anywhere, exchange

_CONFIG = """[[task]]
type = "traffic-trust"
[[output]]
type = "file"
path = "out.jsonl"
privacy = "4444"
"""


def write_log(path: Path, devices: int, scanned: int) -> int:
    """An hour in which each benign device makes four flows a minute. Returns their number."""
    rng = Random(0)
    servers = [anywhere(rng) for _ in range(500)]
    with path.open("wb") as file:
        for tick in range(240):
            for device in range(devices):
                time, server = 1.79e9 + 15 * (tick + rng.random()), (device + tick % 12) % 500
                row = exchange(time, servers[server], 443, 900, 4000)
                file.write(row.line(f"10.1.{device // 200}.{device % 200 + 1}") + b"\n")
            for _ in range(scanned // 240):
                row = Row(1.79e9 + 15 * (tick + rng.random()), anywhere(rng), 23)
                file.write(row.line("10.2.0.1") + b"\n")
    return 240 * (devices + scanned // 240)


@click.command()
def main() -> None:
    """Replay a usual building's hour, one ten times the size, and a scan of two million."""
    for devices, scanned in ((100, 0), (1000, 0), (0, 200_000), (0, 2_000_000)):
        with tempfile.TemporaryDirectory() as name:
            (config := Path(name, "sensegate.toml")).write_text(_CONFIG)
            flows = write_log(log := Path(name, "conn.log"), devices, scanned)
            command = [sys.executable, "-m", "sensegate_edge", "replay", str(log)]
            command += ["--config", str(config)]
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
                _, status, used = os.wait4(process.pid, 0)
            if status:
                raise click.ClickException(f"The replay ended with status {status}.")
            click.echo(
                f"{devices:,} devices, {scanned:,} scanned: "
                f"{flows / (used.ru_utime + used.ru_stime):,.0f} flows a CPU second, "
                f"{used.ru_maxrss / 1000:.0f} MB"
            )


if __name__ == "__main__":
    main()
