"""What the parts of the peer benchmark (peers.py) share: options, synthetic inputs and results."""

import itertools
import json
import math
import random
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

FLOW_COLUMNS = 22  # which make a model of 60 kB
DEVICES = 200
START = 1_767_258_000
MQTT_OUTPUT = '[[output]]\ntype = "mqtt"\nurl = "BROKER"\nprivacy = "4444"\n'
ONE_BY_ONE = MQTT_OUTPUT + 'topic = "clean/{device}"\n'


class Setup(NamedTuple):
    """A scratch folder, and the command-line options of peers.py."""

    folder: Path
    agent: str
    tflite: str | None
    released: Path | None
    node_red: str | None
    flower: str | None
    table: Path | None
    drop: str
    messages: int
    seconds: int
    rounds: int

    def subfolder(self, name: str) -> Path:
        (folder := self.folder / name).mkdir()
        return folder


class Row(NamedTuple):
    """One measurement.

    Attributes:
        work: What was measured.
        ours: SenseGate's figure, in `unit`.
        peer: The other program's figure, if there is one.
        must: The required upper limit. With a peer, it is a ratio to the peer's figure.
        goal: A stricter limit that is aimed at, in the same terms.
    """

    work: str
    unit: str
    ours: float
    peer: float | None = None
    must: float | None = None
    goal: float | None = None

    @property
    def figure(self) -> float:
        return self.ours / (self.peer or 1)

    @property
    def is_met(self) -> bool | None:
        return self.figure <= self.must if self.must else None


def endless_readings(devices: int = DEVICES) -> Iterator[dict[str, Any]]:
    """Seeded payloads of five fields, from each device in turn."""
    gauss = random.Random(0).gauss
    for number in itertools.count():
        drift = math.sin(number / 500_000)
        yield {
            "device_id": f"room-{number % devices}",
            "temperature": round(gauss(21 + drift, 0.1), 2),
            "humidity": round(gauss(45 - 3 * drift, 0.5), 1),
            "co2": round(gauss(600 + 100 * drift, 10)),
            "illuminance": round(gauss(300, 5)),
            "battery": 87,
        }


def readings(count: int, devices: int = DEVICES) -> list[dict[str, Any]]:
    return list(itertools.islice(endless_readings(devices), count))


def recorded_readings(
    count: int, devices: int = DEVICES, seconds_apart: float = 0.6
) -> Iterator[dict[str, Any]]:
    """Sensor messages as the lines of a recording, for `replay`."""
    for number, one in enumerate(readings(count, devices)):
        time = START + number * seconds_apart
        yield {"topic": f"sensors/{one['device_id']}", "payload": json.dumps(one), "time": time}


def recorded_history(
    devices: int, start: float, end: float, interval: float = 300
) -> Iterator[dict[str, Any]]:
    """The lines of a recording in which each device reports at an interval, between two times."""
    count = int((end - start) / interval * devices)
    for number, one in zip(range(count), endless_readings(devices), strict=False):
        time = round(start + number * interval / devices, 3)
        yield {"topic": f"sensors/{one['device_id']}", "payload": json.dumps(one), "time": time}


def recorded_flows(count: int, seed: int = 0, time: float = START) -> Iterator[dict[str, Any]]:
    """Labelled flow records as the lines of a recording."""
    rng = random.Random(seed)
    for number in range(count):
        flow = {f"x{index}": round(rng.gauss(number % 2, 2), 3) for index in range(FLOW_COLUMNS)}
        payload = json.dumps({**flow, "label": number % 2})
        yield {"topic": "flows/site", "payload": payload, "time": time}


def write_recording(path: Path, *parts: Iterator[dict[str, Any]]) -> Path:
    with path.open("w") as file:
        file.writelines(json.dumps(line) + "\n" for part in parts for line in part)
    return path


def replay(setup: Setup, folder: Path, *parts: Iterator[dict[str, Any]]) -> None:
    """Feed a recording to the agent whose config is in the folder."""
    recording = write_recording(folder / "recording.jsonl", *parts)
    command = [setup.agent, "-m", "sensegate_edge", "replay", recording.name]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    recording.unlink()


def file_output(form: str = "json") -> str:
    """The config of an output that writes everything to a file."""
    return f'[[output]]\ntype = "file"\npath = "state/out"\nformat = "{form}"\nprivacy = "4444"\n'
