"""Measures the whole agent's CPU and memory while it reads 5,000 BACnet points every 10 s.

Usage: unshare -n sh -c 'ip link set lo up; python -m scripts.bench.bacnet [--polls N]'

The devices are rusty-bacnet servers, which may broadcast, so the network namespace must have only
loopback. Every value changes once in 10 s. Each reading is scored and written to a file.
"""

import asyncio
import random
import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from rusty_bacnet import BACnetServer, ObjectIdentifier, ObjectType, PropertyValue
from scripts.bench.device_input_load import POINTS, POLL_SECONDS, measure_agent, parse_options

FIRST_PORT = 47810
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
    servers = await start_devices(count)
    changing = asyncio.create_task(change_values(servers))
    keys = f'type = "bacnet"\ndevices = {devices}\ncov = {str(cov).lower()}\n'
    try:
        with ExitStack() as stack:
            cost = await asyncio.to_thread(measure_agent, stack, folder, keys, polls)
            subscribed = [(await one.cov_counters())["subscriptions_active"] for one in servers]
        print(f"{case}: {cost}, {sum(subscribed)} subscriptions")
    finally:
        changing.cancel()
        for server in servers:
            await server.stop()


def main() -> None:
    cases, polls = parse_options(__doc__, CASES)
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Run this in a network namespace that has only loopback.")
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(measure(case, polls, Path(folder)))


if __name__ == "__main__":
    main()
