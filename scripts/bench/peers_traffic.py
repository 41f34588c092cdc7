"""Seeded synthetic MQTT traffic from several kinds of device, for the relay benchmarks."""

import json
import random
from collections.abc import Callable, Iterator
from itertools import count

from scripts.bench.peers_work import DEVICES, endless_readings

Traffic = Iterator[tuple[str, str]]  # topics and payloads


def air_sensors() -> Traffic:
    """Flat JSON with five readings, as in the comparison with Node-RED."""
    return ((f"sensors/{one['device_id']}", json.dumps(one)) for one in endless_readings())


def plugs() -> Traffic:
    """Plugs whose loads switch on and off, with power, voltage, current and an energy meter."""
    rng = random.Random(0)
    loads, totals = [0.0] * DEVICES, [rng.uniform(1, 500) for _ in range(DEVICES)]
    for number in count():
        plug = number % DEVICES
        if rng.random() < 0.05:
            loads[plug] = rng.choice([0, 8, 60, 150, 1800])
        watts, volts = loads[plug] * rng.gauss(1, 0.02), rng.gauss(230, 0.8)
        totals[plug] += watts * 10 / 3.6e6
        payload = {
            "state": "ON",
            "power": round(watts, 1),
            "voltage": round(volts, 1),
            "current": round(watts / volts, 3),
            "energy": round(totals[plug], 3),
            "linkquality": rng.randint(80, 120),
        }
        yield f"sensors/plug-{plug}", json.dumps(payload)


def nested() -> Traffic:
    """Noisy readings in nested JSON, with units to convert and a number sent as text."""
    gauss = random.Random(0).gauss
    for number in count():
        name = f"station-{number % DEVICES}"
        air = {
            "tempF": round(gauss(70, 0.6), 1),
            "rh": f"{gauss(45, 2):.1f}",
            "pressure_kPa": round(gauss(101.3, 0.02), 2),
        }
        payload = {"dev": {"id": name, "rssi": round(gauss(-70, 4))}, "env": air}
        yield f"sensors/{name}", json.dumps(payload)


def xml() -> Traffic:
    """The air sensors' readings as XML."""
    for one in endless_readings():
        name = one.pop("device_id")
        elements = "".join(f"<{key}>{value}</{key}>" for key, value in one.items())
        yield f"sensors/{name}", f'<room id="{name}">{elements}</room>'


def bare_values() -> Traffic:
    """The air sensors' readings, each on a topic of its own."""
    for one in endless_readings():
        name = one.pop("device_id")
        yield from ((f"sensors/{name}/{key}", str(value)) for key, value in one.items())


TRAFFIC: dict[str, Callable[[], Traffic]] = {
    "air sensors": air_sensors,
    "plugs": plugs,
    "nested JSON": nested,
    "XML": xml,
    "bare values": bare_values,
}
