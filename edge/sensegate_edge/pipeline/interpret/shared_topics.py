"""Keeps apart the sensors that share a topic or a gateway's id, as in {"slave": 2, "temp": 21}.

A field such as `slave`, `name` or `room` may be constant, or may tell several sensors apart, and no
single message shows which. So the first sensor that is heard keeps the plain name, and each other
one has the field's value added to it. A device that is alone on its topic is never renamed.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import orjson

from sensegate_edge.core.readings import Value
from sensegate_edge.pipeline.interpret import keywords
from sensegate_edge.pipeline.interpret.device_and_time import MAX_ID_LENGTH, DeviceSource
from sensegate_edge.pipeline.interpret.snapshot_lines import split_line, write_line
from sensegate_edge.pipeline.interpret.tree import normalise_key
from sensegate_edge.pipeline.interpret.value_types import NULL, NUMBER, NUMERAL, TEXT

MAX_DEVICES = 50_000
_SNAPSHOT_START = b"first sensors "
# These say which of a device's or a gateway's sensors is meant.
_SENSORS = keywords.unordered(
    "sensor sensorno sensornumber sensorindex sensorname probe probeid node slave slaveid unitid "
    "modbusid channelid ch kanal canal"
)
# In a message about a radio or a network, these are its settings and name no sensor.
_PORTS = keywords.unordered("channel port")
_NETWORK = keywords.RADIO | keywords.unordered("fcnt counter payloadraw ip protocol")
# One device may change these, so they count only where nothing but the topic names the device.
_NAMES = keywords.unordered(
    "name friendlyname label alias room location zone address addr host hostname tags station "
    "meter logger gerät geraet raum standort roomid locationid zoneid site floor uid chipid hwid "
    "hardwareid src sender"
)
_VAGUE = keywords.unordered("sensor probe meter station floor")  # "sensor": 512 may be a reading
_MAX_INDEX = 32
_ALL_LABELS = _SENSORS | _PORTS | _NAMES | {"model"}
_COORDINATES = keywords.unordered("lat latitude")
_is_label = re.compile(r"\d{1,20}|(?=.*[^\W\d]).{1,64}").fullmatch  # no measurement or coordinates


class Member(NamedTuple):
    """What `find_labels` needs to know of a record's field."""

    position: int  # among the message's values
    name: str
    kind: str
    is_free: bool  # it is in no part of the device, and gives no other field's name or channel


class SensorLabels(NamedTuple):
    """The fields of a record that may say which sensor it is from."""

    keys: str
    positions: tuple[int, ...]
    vague: tuple[int, ...]  # the places in `positions` of numbers that may be measurements


def may_have_labels(names: Iterable[str]) -> bool:
    """A quick test that passes over most records."""
    return not _ALL_LABELS.isdisjoint(map(normalise_key, names))


def find_labels(
    members: Sequence[Member], device: DeviceSource
) -> tuple[SensorLabels | None, SensorLabels | None]:
    """A record's labels if its device has no id, and if a table's column gives it one."""
    tags = {normalise_key(one.name): one for one in members if one.position != device.at}
    sensors = _SENSORS | _PORTS if _NETWORK.isdisjoint(tags) else _SENSORS
    if device.is_local:  # two makes of radio sensor may have the same short id
        sensors |= {"model"}
    has_names = device.at is None and _COORDINATES.isdisjoint(tags)

    def labels(wanted: frozenset[str]) -> SensorLabels | None:
        found = {
            tag: tags[tag].position
            for tag in sorted(wanted.intersection(tags))
            if tags[tag].is_free and tags[tag].kind in (TEXT, NUMBER, NUMERAL)
        }
        if not found or all(tag in found or one.kind == NULL for tag, one in tags.items()):
            return None
        vague = (at for at, tag in enumerate(found) if tag in _VAGUE and tags[tag].kind != TEXT)
        return SensorLabels(" ".join(found), tuple(found.values()), tuple(vague))

    return labels(sensors | _NAMES if has_names else sensors), labels(sensors)


class SharedTopics:
    """Remembers the first sensor that was heard under each name.

    Args:
        on_shared: Is called when a second one is heard. A restart must then not forget the first.
    """

    def __init__(self, on_shared: Callable[[], None]) -> None:
        self._on_shared = on_shared
        # The labels' values, by device and keys. A field that proved to be no label has "".
        self._first: dict[tuple[str, str], list[str]] = {}
        self._shared: set[tuple[str, str]] = set()

    def name(self, device: str, labels: SensorLabels, values: list[Value]) -> str:
        """The name of the sensor that a record is from."""
        key, texts = (device, labels.keys), [str(values[at]) for at in labels.positions]
        first = self._first.get(key)
        if first == texts:
            return device
        if first is None:
            if len(self._first) >= MAX_DEVICES or len(device) > MAX_ID_LENGTH:
                return device
            first = self._first[key] = [text if _is_label(text) else "" for text in texts]
        for at in labels.vague:
            if not (texts[at].isdecimal() and len(texts[at]) < 3 and int(texts[at]) <= _MAX_INDEX):
                first[at] = ""  # it is a measurement
        pairs = [pair for pair in zip(texts, first, strict=True) if pair[1] and _is_label(pair[0])]
        if all(text == earlier for text, earlier in pairs):
            return device
        if key not in self._shared:
            self._shared.add(key)
            self._on_shared()
        return "/".join((device, *(text for text, _ in pairs)))

    def forget(self, is_forgotten: Callable[[str], bool]) -> None:
        """Drop what is known of some devices."""
        self._first = {key: one for key, one in self._first.items() if not is_forgotten(key[0])}
        self._shared.intersection_update(self._first)

    def snapshot(self) -> bytes:
        """One line of JSON, or nothing if nothing is known."""
        rows = [(*key, label) for key, label in self._first.items()]
        return write_line(_SNAPSHOT_START, rows)

    def restore(self, snapshot: bytes) -> bytes:
        """Read the line that a snapshot starts with, if it has one, and return the rest of it."""
        line, rest = split_line(_SNAPSHOT_START, snapshot)
        with suppress(ValueError, TypeError):  # a missing or damaged line is learned again
            self._first = {(device, keys): label for device, keys, label in orjson.loads(line)}
        return rest
