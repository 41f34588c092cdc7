"""Benchmark: the agent's CPU time for each message on its other paths, such as each output format,
XML, HTTP input and a backlog. It ends with whole commands. There is no peer to compare with.
"""

import asyncio
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import get_args

import aiohttp
from scripts.bench import peers_wide_commands
from scripts.bench.peers_replay import replay_cost
from scripts.bench.peers_work import (
    ONE_BY_ONE,
    START,
    Row,
    Setup,
    file_output,
    readings,
    recorded_readings,
    write_recording,
)
from scripts.bench.processes import free_port
from scripts.bench.rig import Rig

from sensegate_edge.formats.encoders import FormatName

_DEVICES = 20
_TOKEN = "benchmark"


def _xml(number: int) -> str:
    return (
        f'<room id="r{number % _DEVICES}"><temperature unit="C">21.{number % 7}</temperature>'
        f"<humidity>45.{number % 9}</humidity><co2>600</co2><battery>87</battery></room>"
    )


def _nested(number: int) -> str:
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(START + number // 10))
    air = {"tempF": 70 + number % 7 / 10, "rh": f"45.{number % 9}", "pressure_kPa": 101.3}
    return json.dumps({"dev": {"id": f"r{number % _DEVICES}"}, "ts": stamp, "env": air})


def _new_shape(number: int) -> str:
    """A message whose set of fields has not been seen before."""
    return json.dumps({f"temp_{number}": 21.5, f"k{number}": 3, "humidity": 44, "co2": 500})


def survey(setup: Setup) -> Iterator[Row]:
    recording = setup.folder / "recording.jsonl"
    write_recording(recording, recorded_readings(1))
    start = min(replay_cost(setup, recording) for _ in range(3))

    def row(work: str, count: int, form: str = "json") -> Row:
        return Row(work, "µs", (replay_cost(setup, recording, form) - start) / count * 1e6)

    often = partial(recorded_readings, devices=_DEVICES, seconds_apart=0.1)
    write_recording(recording, often(setup.messages))
    for form in get_args(FormatName):
        yield row(f"JSON to {form}", setup.messages, form)
    write_recording(recording, often(10 * setup.messages))
    yield row("JSON to json, ten times as much", 10 * setup.messages)
    kinds: list[tuple[str, Callable[[int], str], int]] = [
        ("XML to json", _xml, setup.messages),
        ("nested, with a time and units", _nested, setup.messages),
        ("first sight of a shape", _new_shape, 1000),
    ]
    for work, payload, count in kinds:
        lines = (
            {"topic": f"s/{at % _DEVICES}", "payload": payload(at), "time": START + at / 10}
            for at in range(count)
        )
        write_recording(recording, lines)
        yield row(work, count)
    yield Row("HTTP input, 50 senders", "µs", _http(setup))
    yield Row("a backlog to MQTT, with start-up", "µs", _backlog(setup))
    yield from peers_wide_commands.survey(setup)


def _http(setup: Setup) -> float:
    address, payloads = f"127.0.0.1:{free_port()}", readings(setup.messages // 10, _DEVICES)

    async def post_all() -> None:
        url = f"http://{address}/sensors?token={_TOKEN}"
        async with aiohttp.ClientSession(raise_for_status=True) as session:

            async def send(share: int) -> None:
                for payload in payloads[share::50]:
                    await session.post(url, json=payload)

            await asyncio.gather(*map(send, range(50)))

    with Rig(setup.subfolder("http"), "", setup.agent) as rig:
        source = f'[[input]]\ntype = "http"\nlisten = "{address}"\ntoken = "{_TOKEN}"\n'
        rig.config.write_text(source + file_output())
        rig.start_agent()
        before = rig.agent.cpu_seconds
        asyncio.run(post_all())
        return (rig.agent.cpu_seconds - before) / len(payloads) * 1e6


def _backlog(setup: Setup) -> float:
    with Rig(setup.subfolder("backlog"), ONE_BY_ONE, setup.agent) as rig:
        lines = write_recording(rig.folder / "r.jsonl", recorded_readings(setup.messages, _DEVICES))
        # The broker is away, so this fails, and leaves it all in the journal.
        replay = [setup.agent, "-m", "sensegate_edge", "replay", str(lines)]
        subprocess.run(replay, cwd=rig.folder, capture_output=True)
        waiting = rig.status()["outputs"][0]["backlog"]
        rig.broker.start()
        rig.start_agent()
        rig.wait_until(lambda: not rig.status()["outputs"][0]["backlog"], "the backlog to drain")
        return float(rig.agent.cpu_seconds / waiting * 1e6)
