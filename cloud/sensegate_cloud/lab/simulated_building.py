"""Simulates the air in an office building's rooms, for the demo and for emulated fleets."""

import json
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sensegate_edge.core.readings import Message, Place
from sensegate_edge.core.timestamps import format_time

HOUR, DAY = 3600, 86400
START = 1_767_571_200  # Monday 5 January 2026
STEP_SECONDS = 300
DAYS = 3
FLOORS = 3
ROOMS_ON_A_FLOOR = 6


class RoomState(NamedTuple):
    """What a room's device measures: degrees Celsius, percent humidity, ppm CO2 and presence."""

    temperature: float
    humidity: float
    co2: int
    occupied: bool


def _flat_json(device: str, time: float, state: RoomState) -> str:
    fields = {"temperature": state.temperature, "humidity": state.humidity, "co2": state.co2}
    return json.dumps({"device_id": device, **fields, "occupancy": state.occupied})


def _nested_json(device: str, time: float, state: RoomState) -> str:
    climate = {"Temp": state.temperature, "Humidity": state.humidity, "CO2": state.co2}
    return json.dumps({"deviceId": device, "Time": format_time(time), "Climate": climate})


def _xml(device: str, time: float, state: RoomState) -> str:
    return (
        f"<report><serial>{device}</serial><timestamp>{time:.0f}</timestamp>"
        f"<air_temperature>{state.temperature}</air_temperature>"
        f"<relative_humidity>{state.humidity}</relative_humidity><co2>{state.co2}</co2></report>"
    )


_FORMATS = _flat_json, _nested_json, _xml


@dataclass
class _Room:
    """A room whose CO2 and temperature follow the weather and the people in it."""

    place: Place
    rng: random.Random
    base_temperature: float
    co2: float = 420.0
    body_heat: float = 0.0
    people: int = 0

    def step(self, time: float) -> RoomState:
        """Advance by `STEP_SECONDS`."""
        hour, noise = (time - START) % DAY / HOUR, self.rng.gauss
        if not 8 <= hour < 18:
            self.people = 0
        elif self.rng.random() < 0.08:
            self.people = self.rng.choice((0, 1, 2, 4))
        self.co2 += 0.12 * (420 + 110 * self.people - self.co2)
        self.body_heat += 0.05 * (0.12 * self.people - self.body_heat)
        weather = 1.6 * math.sin((hour - 9) / 24 * math.tau) + 0.4 * math.sin(time / 9000)
        temperature = self.base_temperature + weather + self.body_heat
        return RoomState(
            round(temperature + noise(0, 0.02), 2),
            round(45 - 2 * (temperature - 21) + noise(0, 0.15), 1),
            round(self.co2 + noise(0, 4)),
            self.people > 0,
        )


def room_states(seed: int = 0) -> Iterator[tuple[int, Place, RoomState]]:
    """Each room's state at each step, in order of time. The same seed gives the same states."""
    rng = random.Random(seed)
    rooms = [
        _Room(Place("Demo House", str(floor), f"{floor}0{number}"), rng, rng.uniform(20, 22.5))
        for floor in range(1, FLOORS + 1)
        for number in range(1, ROOMS_ON_A_FLOOR + 1)
    ]
    for time in range(START, START + DAYS * DAY, STEP_SECONDS):
        for room in rooms:
            yield time, room.place, room.step(time)


def simulate(seed: int = 0) -> Iterator[Message]:
    """The messages of one fault-free device in each room, in three formats."""
    for time, place, state in room_states(seed):
        device = f"sensor-{place.room}"
        encode = _FORMATS[int(device[-1]) % len(_FORMATS)]
        payload = encode(device, time, state).encode()
        yield Message(f"floor-{place.floor}/{device}", payload, time, place=place)
