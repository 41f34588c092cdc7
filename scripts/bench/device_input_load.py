"""What the BACnet and OPC UA benchmarks share: their options, and the measurement of the agent."""

import argparse
import sys
import time
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

from scripts.bench.processes import Service, wait_until

POINTS, POLL_SECONDS = 5000, 10
_WARM_UP_POLLS = 3  # discovery and subscription are over by then
_MAX_WARM_UP_SECONDS = 600
_OUTPUT = '[[output]]\ntype = "file"\npath = "out.jsonl"\nprivacy = "4444"\n'


def parse_options(description: str | None, cases: Collection[str]) -> tuple[Collection[str], int]:
    """The cases to run, and the number of intervals to measure in each."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--polls", type=int, default=12, help="How many intervals to measure.")
    parser.add_argument("--case", choices=cases, action="append", help="By default, each of them.")
    arguments = parser.parse_args()
    return arguments.case or cases, arguments.polls


def measure_agent(stack: ExitStack, folder: Path, input_keys: str, polls: int) -> str:
    """Run an agent that writes one input's readings to a file, and say what that costs.

    Args:
        stack: Stops the agent when it closes.
        input_keys: The TOML of the `[[input]]`, without `poll_seconds`.
    """
    config = folder / "agent.toml"
    config.write_text(f"[[input]]\n{input_keys}poll_seconds = {POLL_SECONDS}\n{_OUTPUT}")
    command = [sys.executable, "-m", "sensegate_edge", "run", "--config", config]
    agent = Service(command, folder / "agent.log")
    stack.callback(agent.stop)
    agent.start()

    def readings() -> int:
        agent.check()
        return sum(path.read_bytes().count(b"\n") for path in folder.glob("out*"))

    wait_until(lambda: readings() >= _WARM_UP_POLLS * POINTS, "the warm-up", _MAX_WARM_UP_SECONDS)
    time.sleep(POLL_SECONDS / 2)
    start_readings, start_cpu = readings(), agent.cpu_seconds
    time.sleep(polls * POLL_SECONDS)
    share = (agent.cpu_seconds - start_cpu) / (polls * POLL_SECONDS)
    return (
        f"{share:.1%} of a core, {agent.mebibytes('VmRSS'):.0f} MiB, "
        f"{(readings() - start_readings) / polls:.0f} readings in {POLL_SECONDS} s, "
        f"{start_cpu:.1f} CPU seconds before the measurement"
    )
