"""Run the agent under a steady load, and report its memory and what it writes to disk.

The agent relays to MQTT at 4444 and sends the cloud floor means. It needs Mosquitto and Linux.
"""

import asyncio
import json
import tempfile
import time
from itertools import islice
from pathlib import Path

import click
from scripts.bench.peers_work import DEVICES, ONE_BY_ONE, endless_readings
from scripts.bench.rig import Rig, publish

_FLOOR_MEANS = '[[output]]\ntype = "cloud"\nprivacy = "2144"\n'
_PLACES = "".join(
    f'[[place]]\ndevice = "room-{room}"\nfloor = "{room // 20}"\nroom = "{room}"\n'
    for room in range(DEVICES)
)
OUTPUTS = ONE_BY_ONE + _FLOOR_MEANS + _PLACES


async def load(rig: Rig, minutes: int, rate: int) -> None:
    client, payloads, sent = await rig.sensors(), endless_readings(), 0
    began, written = time.monotonic(), rig.agent.kernel_figure("io", "write_bytes")
    for minute in range(1, minutes + 1):
        while sent < minute * 60 * rate:
            due = min(int((time.monotonic() - began) * rate), minute * 60 * rate)
            await publish(client, islice(payloads, due - sent))
            sent = due
            await asyncio.sleep(1 / rate)
        rig.agent.check()
        disk = rig.agent.kernel_figure("io", "write_bytes") - written
        row = {
            "minute": minute,
            "sent": sent,
            "taken": rig.status()["messages"],
            "rss_mib": round(rig.agent.mebibytes("VmRSS"), 1),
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
