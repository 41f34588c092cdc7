"""Measures the whole agent's CPU and memory while it reads 5,000 OPC UA variables every 10 s.

Usage: python -m scripts.bench.opcua [--polls N] [--case NAME]

The server is the tests' node-opcua peer on loopback, so it needs the npm packages that .ci/run
installs. The connection is signed and encrypted. Each reading is scored and written to a file.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from scripts.bench.processes import Service, free_port, wait_until

POINTS, POINTS_OF_AN_OBJECT, POLL_SECONDS = 5000, 50, 10
PEER = Path(__file__).resolve().parents[2] / "tests/support/node_peers/opcua_server.js"
# Whether every value changes in each interval, and whether the changes share one source time.
CASES = {"one-time": (True, True), "own-times": (True, False), "resting": (False, False)}
# A name, node-opcua's name for its unit, and a typical value.
KINDS = [
    ("Temperature", "degree_fahrenheit", 72.0),
    ("Humidity", "percent", 45.0),
    ("Pressure", "bar", 2.0),
    ("Current", "ampere", 4.0),
    ("ValvePosition", "percent", 50.0),
]


def variables() -> dict[str, dict[str, Any]]:
    made = {}
    for number in range(POINTS):
        name, unit, value = KINDS[number % len(KINDS)]
        line, index = divmod(number, POINTS_OF_AN_OBJECT)
        path = f"Line{line}/{name}{index // len(KINDS) + 1}"
        made[path] = {"value": value, "unit": unit, "type": "Float"}
    return made


def call(server: "subprocess.Popen[str]", *command: object) -> Any:
    assert server.stdin and server.stdout
    print(json.dumps(command), file=server.stdin, flush=True)
    answer = next(line for line in server.stdout if line.startswith("ANSWER "))
    return json.loads(answer.removeprefix("ANSWER ")).get("result")


def measure(case: str, polls: int, folder: Path, server: "subprocess.Popen[str]") -> None:
    changes, shares_time = CASES[case]
    port, config = free_port(), folder / "agent.toml"
    certificate = bytes.fromhex(call(server, "start", {"port": port, "variables": variables()}))
    if changes:
        call(server, "drift", POLL_SECONDS, shares_time)
    config.write_text(
        f'[[input]]\ntype = "opcua"\nurl = "opc.tcp://127.0.0.1:{port}"\n'
        f'server_fingerprint = "{hashlib.sha256(certificate).hexdigest()}"\n'
        f'poll_seconds = {POLL_SECONDS}\n[[output]]\ntype = "file"\npath = "out.jsonl"\n'
        'privacy = "4444"\n'
    )

    def readings() -> int:
        agent.check()
        time.sleep(0.5)
        return sum(path.read_bytes().count(b"\n") for path in folder.glob("out*"))

    command = [sys.executable, "-m", "sensegate_edge", "run", "--config", config]
    agent = Service(command, folder / "agent.log")
    agent.start()
    try:
        wait_until(lambda: readings() >= 3 * POINTS, "the first three intervals")
        time.sleep(POLL_SECONDS / 2)
        start_readings, start_cpu = readings(), agent.cpu_seconds
        time.sleep(polls * POLL_SECONDS)
        share = (agent.cpu_seconds - start_cpu) / (polls * POLL_SECONDS)
        print(
            f"{case}: {share:.1%} of a core, {agent.kernel_figure('status', 'VmRSS') / 1024:.0f} "
            f"MiB, {(readings() - start_readings) / polls:.0f} readings in {POLL_SECONDS} s, "
            f"{start_cpu:.1f} CPU seconds before the measurement"
        )
    finally:
        agent.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--polls", type=int, default=12, help="How many intervals to measure.")
    parser.add_argument("--case", choices=CASES, action="append", help="By default, each of them.")
    arguments = parser.parse_args()
    modules = os.environ.get("SENSEGATE_NODE_MODULES", f"{sys.prefix}/node_modules")
    for case in arguments.case or CASES:
        with tempfile.TemporaryDirectory() as folder:
            environment = {"PATH": os.environ["PATH"], "NODE_PATH": modules, "HOME": folder}
            pipe = subprocess.PIPE
            with subprocess.Popen(
                ["node", PEER], stdin=pipe, stdout=pipe, text=True, env=environment
            ) as server:
                measure(case, arguments.polls, Path(folder), server)


if __name__ == "__main__":
    main()
