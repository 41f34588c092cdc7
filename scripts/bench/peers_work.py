"""What the parts of the peer benchmark share: its options, its inputs, and a row of results."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from soak import reading

FLOW_COLUMNS = 51  # which make a model of 60 kB
_RECORDING_START = 1_767_258_000


class Setup(NamedTuple):
    folder: Path
    agent: str
    tflite: str | None
    node_red: str | None
    flower: str | None
    messages: int
    seconds: int
    rounds: int

    def subfolder(self, name: str) -> Path:
        (folder := self.folder / name).mkdir()
        return folder


class Row(NamedTuple):
    """With a peer, `must` and `goal` are ratios to it."""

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


def readings(count: int) -> list[dict[str, Any]]:
    chance = random.Random(0)
    return [reading(number, chance) for number in range(count)]


def recorded_readings(count: int) -> Iterator[dict[str, Any]]:
    """Each device reports every two minutes."""
    for number, one in enumerate(readings(count)):
        time = _RECORDING_START + number * 0.6
        yield {"topic": f"sensors/{one['device_id']}", "payload": json.dumps(one), "time": time}


def recorded_flows(count: int, seed: int = 0) -> Iterator[dict[str, Any]]:
    chance = random.Random(seed)
    for number in range(count):
        flow = {f"x{at}": round(chance.gauss(number % 2, 2), 3) for at in range(FLOW_COLUMNS)}
        payload = json.dumps({**flow, "label": number % 2})
        yield {"topic": "flows/site", "payload": payload, "time": _RECORDING_START}


def write_recording(path: Path, *parts: Iterator[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(line) + "\n" for part in parts for line in part))
    return path
