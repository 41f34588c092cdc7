"""Measures the whole agent's CPU and memory while it reads 5,000 OPC UA variables every 10 s.

Usage: python -m scripts.bench.opcua [--polls N] [--case NAME]

The server is the tests' node-opcua peer on loopback, so it needs the npm packages that .ci/run
installs. The connection is signed and encrypted. Each reading is scored and written to a file.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from scripts.bench.device_input_load import POINTS, POLL_SECONDS, measure_agent, parse_options
from scripts.bench.processes import free_port

POINTS_OF_AN_OBJECT = 50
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
    port = free_port()
    certificate = bytes.fromhex(call(server, "start", {"port": port, "variables": variables()}))
    if changes:
        call(server, "drift", POLL_SECONDS, shares_time)
    keys = (
        f'type = "opcua"\nurl = "opc.tcp://127.0.0.1:{port}"\n'
        f'server_fingerprint = "{hashlib.sha256(certificate).hexdigest()}"\n'
    )
    with ExitStack() as stack:
        print(f"{case}: {measure_agent(stack, folder, keys, polls)}")


def main() -> None:
    cases, polls = parse_options(__doc__, CASES)
    modules = os.environ.get("SENSEGATE_NODE_MODULES", f"{sys.prefix}/node_modules")
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            environment = {"PATH": os.environ["PATH"], "NODE_PATH": modules, "HOME": folder}
            pipe = subprocess.PIPE
            with subprocess.Popen(
                ["node", PEER], stdin=pipe, stdout=pipe, text=True, env=environment
            ) as server:
                measure(case, polls, Path(folder), server)


if __name__ == "__main__":
    main()
