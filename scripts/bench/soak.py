"""Run the agent under a steady load, and report its memory and what it writes to disk.

The agent relays to MQTT at 4444 and sends the cloud floor means. It needs Mosquitto and Linux.
"""

import asyncio
import json
import math
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import click
from scripts.bench.rig import Rig, publish

DEVICES = 200
OUTPUTS = """
[[output]]
type = "mqtt"
url = "BROKER"
topic = "clean/{device}"
privacy = "4444"

[[output]]
type = "cloud"
privacy = "2144"
""" + "".join(
    f'[[place]]\ndevice = "room-{room}"\nfloor = "{room // 20}"\nroom = "{room}"\n'
    for room in range(DEVICES)
)


def reading(number: int, chance: random.Random) -> dict[str, Any]:
    drift = math.sin(number / 500_000)
    return {
        "device_id": f"room-{number % DEVICES}",
        "temperature": round(21 + drift + chance.gauss(0, 0.1), 2),
        "humidity": round(45 - 3 * drift + chance.gauss(0, 0.5), 1),
        "co2": round(600 + 100 * drift + chance.gauss(0, 10)),
        "illuminance": round(300 + chance.gauss(0, 5)),
        "battery": 87,
    }


async def load(rig: Rig, minutes: int, rate: int) -> None:
    client, chance, sent = await rig.sensors(), random.Random(0), 0
    began, written = time.monotonic(), rig.agent.kernel_figure("io", "write_bytes")
    for minute in range(1, minutes + 1):
        while sent < minute * 60 * rate:
            due = min(int((time.monotonic() - began) * rate), minute * 60 * rate)
            await publish(client, (reading(number, chance) for number in range(sent, due)))
            sent = due
            await asyncio.sleep(1 / rate)
        rig.agent.check()
        disk = rig.agent.kernel_figure("io", "write_bytes") - written
        row = {
            "minute": minute,
            "sent": sent,
            "taken": rig.status()["messages"],
            "rss_mib": round(rig.agent.kernel_figure("status", "VmRSS") / 1024, 1),
            "disk_bytes_a_message": round(disk / sent, 1),
        }
        click.echo(json.dumps(row))
    await client.disconnect()


@click.command(help=__doc__)
@click.option("--minutes", default=60, show_default=True)
@click.option("--rate", default=200, show_default=True, help="Messages a second.")
@click.option("--folder", type=click.Path(exists=True), help="On the disk to be measured.")
def main(minutes: int, rate: int, folder: str | None) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch, Rig(Path(scratch), OUTPUTS) as rig:
        rig.start()
        asyncio.run(load(rig, minutes, rate))


if __name__ == "__main__":
    main()
