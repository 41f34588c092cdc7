"""Measures the whole agent's CPU and memory while it reads 5,000 BACnet points every 10 s.

Usage: unshare -n sh -c 'ip link set lo up; python -m scripts.bench.bacnet [--polls N]'

The devices are rusty-bacnet servers, which may broadcast, so the network namespace must have only
loopback. Every value changes once in 10 s. Each reading is scored and written to a file.
"""

import argparse
import asyncio
import random
import socket
import sys
import tempfile
import time
from pathlib import Path

from rusty_bacnet import BACnetServer, ObjectIdentifier, ObjectType, PropertyValue
from scripts.bench.processes import Service

POINTS, POLL_SECONDS, FIRST_PORT = 5000, 10, 47810
# The number of devices, and whether the input subscribes.
CASES = {"polled": (1, False), "cov": (10, True)}
# A name, the code of its units, and a typical value.
KINDS = [
    ("Zone Temp", 64, 72.0),
    ("Zone Humidity", 29, 45.0),
    ("Zone CO2", 96, 600.0),
    ("Supply Air Flow", 84, 400.0),
    ("Damper Position", 98, 50.0),
]


async def start_devices(count: int) -> list[BACnetServer]:
    servers = []
    for number in range(count):
        server = BACnetServer(
            number,
            port=FIRST_PORT + number,
            broadcast_address="127.255.255.255",
            cov_policy={"max_subscriptions_global": POINTS, "max_subscriptions_per_peer": POINTS},
        )
        for at in range(POINTS // count):
            name, units, value = KINDS[at % len(KINDS)]
            server.add_analog_input(at, f"VAV-{at // len(KINDS)} {name}", units, value)
        await server.start()
        servers.append(server)
    return servers


async def change_values(servers: list[BACnetServer]) -> None:
    """Change every value once in each interval, spread evenly over it."""
    generator, per_device = random.Random(0), POINTS // len(servers)
    due = time.monotonic()
    while True:
        for at in range(per_device):
            identifier = ObjectIdentifier(ObjectType.ANALOG_INPUT, at)
            for server in servers:
                value = round(KINDS[at % len(KINDS)][2] * generator.gauss(1, 0.003), 3)
                await server.set_present_value_local(identifier, PropertyValue.real(value))
            due += POLL_SECONDS / per_device
            await asyncio.sleep(due - time.monotonic())


async def measure(case: str, polls: int, folder: Path) -> None:
    count, cov = CASES[case]
    devices = [f"127.0.0.1:{FIRST_PORT + number}" for number in range(count)]
    config, output = folder / "agent.toml", folder / "out.jsonl"
    config.write_text(
        f'[[input]]\ntype = "bacnet"\ndevices = {devices}\ncov = {str(cov).lower()}\n'
        f'poll_seconds = {POLL_SECONDS}\n[[output]]\ntype = "file"\npath = "{output}"\n'
        'privacy = "4444"\n'
    )

    def readings() -> int:
        return sum(path.read_bytes().count(b"\n") for path in folder.glob("out*"))

    servers = await start_devices(count)
    changing = asyncio.create_task(change_values(servers))
    command = [sys.executable, "-m", "sensegate_edge", "run", "--config", config]
    agent = Service(command, folder / "agent.log")
    agent.start()
    try:
        async with asyncio.timeout(600):
            while readings() < 3 * POINTS:  # discovery and subscription are over by then
                agent.check()
                await asyncio.sleep(1)
        await asyncio.sleep(POLL_SECONDS / 2)
        start_cpu, start_readings = agent.cpu_seconds, readings()
        await asyncio.sleep(polls * POLL_SECONDS)
        share = (agent.cpu_seconds - start_cpu) / (polls * POLL_SECONDS)
        subscribed = [(await one.cov_counters())["subscriptions_active"] for one in servers]
        print(
            f"{case}: {share:.1%} of a core, {agent.kernel_figure('status', 'VmRSS') / 1024:.0f} "
            f"MiB, {(readings() - start_readings) / polls:.0f} readings in {POLL_SECONDS} s, "
            f"{sum(subscribed)} subscriptions, {start_cpu:.1f} CPU seconds before the measurement"
        )
    finally:
        agent.stop()
        changing.cancel()
        for server in servers:
            await server.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--polls", type=int, default=12, help="How many intervals to measure.")
    parser.add_argument("--case", choices=CASES, action="append", help="By default, each of them.")
    arguments = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("run this in a network namespace that has only loopback.")
    for case in arguments.case or CASES:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(measure(case, arguments.polls, Path(folder)))


if __name__ == "__main__":
    main()
