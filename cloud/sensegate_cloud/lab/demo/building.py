"""The demo's building: its devices' messages, and what goes wrong in it on the last day.

Every room has a thermometer. One floor also has smart plugs, a leak sensor, and a camera whose
connections Zeek logs. These are only records: nothing connects to the addresses in them.
"""

import random
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from sensegate_cloud.lab.demo import vendor_messages as vendors
from sensegate_cloud.lab.simulated_building import DAY, DAYS, HOUR, START, room_states
from sensegate_edge.core.readings import Message, Place

REPORT_SECONDS = 600
SETTINGS: dict[str, Any] = {"task": [{"type": "sensor-trust"}, {"type": "traffic-trust"}]}
_LAST_DAY = START + (DAYS - 1) * DAY
_PLUG_DELAY, _KITCHEN_DELAY = 60, 120  # seconds after the thermometers report


class ThermometerFault(NamedTuple):
    """A fault in one room's thermometer, from the time `start` onwards."""

    room: str
    kind: str
    start: int


FAULTS = (
    ThermometerFault("101", "stuck", _LAST_DAY + 2 * HOUR),
    ThermometerFault("202", "unplugged", _LAST_DAY + 9 * HOUR),
    ThermometerFault("305", "drifting", _LAST_DAY),
)

KITCHEN = Place("Demo House", "2", "kitchen")
PLUG_WATTS = {"201": 120, "202": 80, "203": 210, "204": 60, "205": 150, "206": 95}
GLITCH_ROOM = "203"  # its plug reports a total of zero, once
GLITCH_TIME = _LAST_DAY + 14 * HOUR + 2 * REPORT_SECONDS + _PLUG_DELAY
LEAK_TIME = _LAST_DAY + 16 * HOUR + 4 * REPORT_SECONDS + _KITCHEN_DELAY
CAMERA = "192.168.2.40"
INFECTION_TIME = _LAST_DAY + 21 * HOUR + 180
_SCAN_PROBES = 100


def all_messages() -> list[Message]:
    """Every message of the building, in order of time."""
    messages = [*_thermometers(), *_plugs(), *_kitchen(), *_camera()]
    return sorted(messages, key=attrgetter("arrival"))


def examples(messages: list[Message]) -> list[Message]:
    """The first message of each kind of thermometer."""
    return messages[: len(vendors.THERMOMETERS)]


def _message(published: vendors.Published, time: float, place: Place) -> Message:
    topic, payload = published
    return Message(topic, payload.encode(), time, place=place)


def _thermometers() -> Iterator[Message]:
    faults, last_value = {fault.room: fault for fault in FAULTS}, dict[str, float]()
    for time, place, state in room_states():
        if time % REPORT_SECONDS:
            continue
        room, value = str(place.room), state.temperature
        if room in faults and time >= faults[room].start:
            value = {
                "stuck": last_value[room],
                "unplugged": -127.0,  # what a DS18B20 then reads
                "drifting": value + 0.2 * (time - faults[room].start) / HOUR,
            }[faults[room].kind]
        last_value[room] = value
        encode = vendors.THERMOMETERS[int(room[-1]) - 1]
        yield _message(encode(room, time, state._replace(temperature=value)), time, place)


def _plugs() -> Iterator[Message]:
    """The plugs are fitted on the last day. Each feeds a steady load, and has been used before."""
    rng = random.Random(0)
    for room, watts in PLUG_WATTS.items():
        place, first_total = KITCHEN._replace(room=room), rng.uniform(300, 900)
        for time in range(_LAST_DAY + _PLUG_DELAY, _LAST_DAY + DAY, REPORT_SECONDS):
            total = first_total + watts / 1000 * (time - _LAST_DAY) / HOUR
            if (room, time) == (GLITCH_ROOM, GLITCH_TIME):
                total = 0
            power = watts + rng.randint(-2, 2)
            yield _message(vendors.tasmota_meter(room, time, total, power), time, place)


def _kitchen() -> Iterator[Message]:
    for time in range(_LAST_DAY + _KITCHEN_DELAY, _LAST_DAY + DAY, REPORT_SECONDS):
        for published in vendors.zigbee_leak_sensor(time >= LEAK_TIME), *vendors.chatter("201"):
            yield _message(published, time, KITCHEN)


def _camera() -> Iterator[Message]:
    """It reports to its vendor all day. Once infected, it also scans for Telnet, as Mirai does."""
    for time in range(_LAST_DAY + _KITCHEN_DELAY, _LAST_DAY + DAY, REPORT_SECONDS):
        yield _message(vendors.zeek_flow(CAMERA, time, "198.51.100.7", 443, True), time, KITCHEN)
    for probe in range(1, _SCAN_PROBES):
        time, peer = INFECTION_TIME + probe, f"203.0.113.{probe}"
        yield _message(vendors.zeek_flow(CAMERA, time, peer, 23, False), time, KITCHEN)
