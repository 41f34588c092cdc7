"""Measures what 10,000 places and 100 alert rules add to the cost of a message.

Usage: python -m scripts.bench.places_and_rules [--places N] [--rules N] [--devices N]

Two agents take the same messages in turn, a round at a time, and commit them to their journals.
One has no places and no rules of its own. Every rule applies to every device, which costs most.
"""

import argparse
import asyncio
import random
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from sensegate_edge.config import load_config
from sensegate_edge.core.clock import RecordedClock
from sensegate_edge.core.readings import Message
from sensegate_edge.runtime.agent import Agent
from sensegate_edge.runtime.opening import open_agent

START = 1_800_000_000
ROUNDS = 60
_OUTPUT = '[[output]]\ntype = "file"\npath = "out.jsonl"\nprivacy = "4444"\n'
_THRESHOLDS = (("co2", 1200), ("temperature", 28), ("humidity", 70))


def write_config(folder: Path, places: int, rules: int) -> Path:
    rows = (f"site/th-{n},B{n // 1000},{n // 100 % 10},R{n}\n" for n in range(places))
    (folder / "places.csv").write_text("device,building,floor,room\n" + "".join(rows))
    text = 'places_file = "places.csv"\n' + _OUTPUT
    for number in range(rules):
        name, above = _THRESHOLDS[number % 3]
        text += f'[[alert]]\nname = "r{number}"\nattribute = "{name}"\nabove = {above + number}\n'
    (folder / "sensegate.toml").write_text(text)
    return folder / "sensegate.toml"


async def cpu_seconds(agent: Agent, payloads: list[bytes], now: float) -> float:
    started = time.process_time()
    for number, payload in enumerate(payloads):
        agent.accept(Message(f"site/th-{number}", payload, now))
    await agent.commit()
    return time.process_time() - started


async def measure(agents: list[Agent], devices: int) -> list[list[float]]:
    """For each round, each agent's CPU seconds."""
    noise, rounds = random.Random(1).gauss, []
    for number in range(ROUNDS):
        payloads = [
            b'{"temperature": %.2f, "humidity": %.1f, "co2": %d}'
            % (noise(21, 0.05), noise(45, 0.2), noise(600, 5))
            for _ in range(devices)
        ]
        order = (1, -1)[number % 2]  # neither always runs on a warm cache
        costs = [await cpu_seconds(one, payloads, START + 10 * number) for one in agents[::order]]
        rounds.append(costs[::order])
    return rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--places", 10_000), ("--rules", 100), ("--devices", 1000)):
        parser.add_argument(name, type=int, default=default)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        agents = []
        for size in ((0, 0), (arguments.places, arguments.rules)):
            path = write_config(Path(stack.enter_context(tempfile.TemporaryDirectory())), *size)
            started = time.process_time()
            config = load_config(path)
            print(
                f"{size[0]} places, {size[1]} rules: read in {time.process_time() - started:.2f} s"
            )
            agents.append(stack.enter_context(open_agent(config, RecordedClock())))
        first, *rounds = asyncio.run(measure(agents, arguments.devices))
    print(f"A device's first message: {first[1] / first[0]:.2f} times the cost")
    print(f"Later messages: {median(large / plain for plain, large in rounds):.3f} times the cost,")
    print(f"which is {median(plain for plain, _ in rounds) / arguments.devices * 1e6:.1f} µs plain")


if __name__ == "__main__":
    main()
