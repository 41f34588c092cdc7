"""Finds which device a reading is from, and when it was measured.

`DeviceAndTimeFinder` picks the candidate fields once for each schema, by their keys.
`payload_times` then parses them in each message.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from datetime import tzinfo
from operator import itemgetter
from typing import NamedTuple

from sensegate_edge.core.readings import Value
from sensegate_edge.formats.table_annotations import stated_zone
from sensegate_edge.pipeline.interpret import keywords
from sensegate_edge.pipeline.interpret.payload_times import TimeSource, needs_zone
from sensegate_edge.pipeline.interpret.split_times import find_parts
from sensegate_edge.pipeline.interpret.tree import Node, ValueReader, normalise_key
from sensegate_edge.pipeline.interpret.value_types import FLAG, NULL, NUMBER, TEXT

MAX_ID_LENGTH = 256
_MAX_TIME_SOURCES = 6
_TIME_RANKS = {tag: rank for rank, tag in enumerate(keywords.TIMES + keywords.MAYBE_TIMES)}
_DEVICE_RANKS = {
    tag: rank
    for rank, tag in enumerate(keywords.DEVICES + keywords.NEAR_DEVICES + keywords.VAGUE_DEVICES)
}
_ELSEWHERE = keywords.ENVELOPES | keywords.SETTINGS
_EVENT = re.compile(
    "last|prev|next|boot|reset|alarm|error|firmware|sun|max|min|peak|start|install|build|calib"
)
_is_about_an_event = re.compile("start|reset|boot|install|build|calib|expir").search
_STARTS, _ENDS = ("starttime", "start"), ("endtime", "end", "stop", "duration")
_ARRIVALS = ("resulttime", "receivedat", "servertimestamp")  # later than the measurement
# Beside all the keys of one of these, `id` numbers the message, and a sender names the device.
_MESSAGE_KEYS = tuple(
    map(keywords.unordered, ("from sender", "sender to", "src dst", "src result",
    "src params", "specversion", "jsonrpc"))
)  # fmt: skip
_SENDERS = keywords.ordered("from src sender source")
_is_time_of_something = re.compile(
    r"(meas|obs|read|sampl|record|report|captur|acqui|collect|log|local|sensor|device|data|mess)"
    r"\w*(time|timestamp|date|zeit|zeitpunkt|at)|(date|time|fecha)\w*(mesure|releve|lectura|local)"
).fullmatch
# Those who write these keys put the day before the month.
_DAY_FIRST = keywords.unordered("datum zeit zeitstempel fecha fechahora heure dateheure horodatage")

looks_like_id = re.compile(
    r"0x[\da-f]{4,}|([\da-f]{2}[:-]){5,7}[\da-f]{2}|(eui-|\d\d-)?(?=[a-f]*\d)[\da-f]{8,32}"
    r"|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|urn:.*",
    re.IGNORECASE,
).fullmatch
looks_like_time = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:.{2,24})?|1\d{9}(\d{3})?").fullmatch


class DeviceSource(NamedTuple):
    """Where a record's device id is."""

    at: int | None = None  # the index of the value that holds it
    name: str = ""  # or the name itself
    is_local: bool = False  # such as "id": 0, which only tells apart the things on one topic
    may_count_messages: bool = False  # a plain `id` at the top of the message


class _TimeCandidate(NamedTuple):
    source: TimeSource
    depth: int
    by_key: int  # its rank
    leaf: Node | None = None  # that shows whether it has a zone


ConfiguredAttribute = Callable[[str, str], str | None]
"""Gives the attribute that the operator's rules set for a path and a key, if any."""


class DeviceAndTimeFinder:
    """Finds the fields that hold the device and the time."""

    def __init__(self, reader: ValueReader, configured: ConfiguredAttribute | None) -> None:
        self._reader, self._configured = reader, configured

    def find(
        self, node: Node, deep: bool, taken: set[int], is_root: bool, is_series: bool
    ) -> tuple[tuple[str, DeviceSource] | None, tuple[TimeSource, ...]]:
        """The best device field with its tag, and the time fields, best first.

        With `deep`, objects such as headers are searched too. `taken` values name a reading.
        With `is_series`, the object's samples are timed from its start.
        """
        devices: list[tuple[float, str, Node]] = []
        times: list[_TimeCandidate] = []
        parts: dict[str, Node] = {}
        has_start = is_series or _is_interval(node)
        for depth, tag, leaf in self._entries(node, 0, deep):
            if not leaf.is_leaf:
                times += _split_time(leaf, tag in keywords.TIMES, depth, _TIME_RANKS[tag])
                continue
            configured = self._configured_attribute(leaf)
            if configured == "device_id":
                devices.append((-1, keywords.DEVICES[0], leaf))
            elif configured == "timestamp":
                times.append(_TimeCandidate(TimeSource((leaf.index,)), -1, 0))
            if configured or leaf.kind in (FLAG, NULL):
                continue
            if tag in _DEVICE_RANKS and leaf.index not in taken and _is_device(tag, leaf, depth):
                # An id that is a plain number may only count messages.
                is_good_id = tag == "id" and leaf.kind != NUMBER
                devices.append(
                    (_DEVICE_RANKS["sensor"] - 0.5 if is_good_id else _DEVICE_RANKS[tag], tag, leaf)
                )
            elif depth == 1 and _is_senders_id(tag, leaf):
                devices.append((len(_DEVICE_RANKS) + _DEVICE_RANKS[tag], tag, leaf))  # comes last
            if tag in _TIME_RANKS and (tag in keywords.TIMES or not depth):
                source = TimeSource((leaf.index,), tag in keywords.UTC_TIMES, tag in keywords.TIMES)
                if has_start or tag not in _STARTS:
                    times.append(_TimeCandidate(source, depth, _TIME_RANKS[tag], leaf))
            elif not depth and leaf.kind == TEXT and _is_time_of_reading(tag):
                times.append(_TimeCandidate(TimeSource((leaf.index,), is_sure=False), 1, 0, leaf))
            parts.setdefault(tag, leaf)
        date = next((parts[tag] for tag in keywords.DATES if tag in parts), None)
        clock = next((parts[tag] for tag in keywords.CLOCKS if tag in parts), None)
        if date and clock:
            source = TimeSource((date.index, clock.index))
            times.append(_TimeCandidate(source, 0, _TIME_RANKS["datetime"], date))
        if "minute" in parts:
            times += _split_time(node, False, 1, 0)
        sources = self._best_first(times)
        if not parts.keys().isdisjoint(_DAY_FIRST):
            sources = tuple(source._replace(order="day-first") for source in sources)
        if sources and (zone := self._stated_zone(parts)):
            sources = tuple(source._replace(zone=zone) for source in sources)
        return self._device(node, devices, is_root), sources

    def _stated_zone(self, parts: dict[str, Node]) -> tzinfo | None:
        """The zone in a field such as "tz": "Europe/Rome" or "timezone": "-05:00"."""
        leaf = next((parts[tag] for tag in keywords.ZONES if tag in parts), None)
        # An abbreviation such as CET often stands for the summer's time too, so it says too little.
        if leaf and (text := self._reader.text(leaf)) and (text == "UTC" or not text.isalpha()):
            with suppress(ValueError):
                return stated_zone(f"(UTC{text})" if text[0] in "+-" else f"({text})")
        return None

    def _best_first(self, times: list[_TimeCandidate]) -> tuple[TimeSource, ...]:
        """Sure times come first, then near ones, and then those that need no zone assumed."""

        def rank(one: _TimeCandidate) -> tuple[bool, int, bool, bool, int]:
            source, depth, by_key, leaf = one
            is_arrival = leaf is not None and leaf.tag in _ARRIVALS
            is_local = (
                leaf is not None and not source.is_utc and self._reader.holds(leaf, needs_zone)
            )
            return not source.is_sure, depth, is_arrival, is_local, by_key

        ranked = sorted(times, key=rank) if len(times) > 1 else times
        if len(ranked) > 1 and rank(ranked[0])[3]:
            # A header's exact time is the message's own too.
            exact = [
                one
                for one in ranked
                if one.depth and one.leaf and _is_in_header(one.leaf) and one.source.is_sure
                if not any(rank(one)[2:4])
            ]
            ranked = [*exact[:1], *(one for one in ranked if one not in exact[:1])]
        return tuple(one.source for one in ranked[:_MAX_TIME_SOURCES])

    def _device(
        self, node: Node, devices: list[tuple[float, str, Node]], is_root: bool
    ) -> tuple[str, DeviceSource] | None:
        if not devices:
            return None
        _, tag, leaf = min(devices, key=itemgetter(0))
        if tag != "id":
            return tag, DeviceSource(leaf.index)
        singles = node.singles()
        if any(keys <= singles.keys() for keys in _MESSAGE_KEYS):
            senders = (singles[tag].inner() for tag in _SENDERS if tag in singles)
            sender = next(senders, None)
            return ("device", DeviceSource(sender.index)) if sender else None
        is_local = leaf.kind != TEXT and self._reader.holds(leaf, _is_short)
        return tag, DeviceSource(leaf.index, "", is_local, is_root)

    def _configured_attribute(self, leaf: Node) -> Hashable:
        configured, key = self._configured, leaf.key
        return configured and self._reader.ask(leaf, lambda one: configured(one.path, key))

    def _entries(self, node: Node, depth: int, deep: bool) -> Iterator[tuple[int, str, Node]]:
        """The depth, normalised key and node of each value that could be a device or a time."""
        for group in node.members.values():
            for child in group:
                if len(group) > 1 and "name" not in child.members:
                    continue
                leaf = child.inner(
                    keywords.TIME_PARTS if child.tag in _TIME_RANKS else keywords.SURE_VALUES
                )
                if leaf and leaf is not child and (name := child.members.get("name")):
                    yield depth, normalise_key(self._reader.text(name[0])), leaf
                if len(group) > 1 or child.tag in _ELSEWHERE:
                    continue
                if child.tag in _TIME_RANKS and find_parts(child):
                    yield depth, child.tag, child
                elif leaf:
                    is_own_id = child.tag == "id" and node.tag in keywords.DEVICE_OBJECTS and depth
                    yield depth, "deviceid" if is_own_id else child.tag, leaf
                elif deep and child.position is None and not _EVENT.match(child.tag):
                    yield from self._entries(child, depth + 1, deep)


def _is_device(tag: str, leaf: Node, depth: int) -> bool:
    if tag in keywords.VAGUE_DEVICES:  # "sensor": 21.5 may well be a reading
        return not depth and (tag == "id" or leaf.kind == TEXT)
    return tag in keywords.DEVICES or not depth or (depth == 1 and tag.startswith("serial"))


def _is_senders_id(tag: str, leaf: Node) -> bool:
    """Whether it is like the address in {"sys": {"mac": ...}}, which names all that is beside."""
    return tag in keywords.NEAR_DEVICES and _parent_tag(leaf) in keywords.SYSTEM_OBJECTS


def _split_time(node: Node, is_sure: bool, depth: int, rank: int) -> list[_TimeCandidate]:
    found = find_parts(node)
    if not found:
        return []
    form, indexes = found
    return [_TimeCandidate(TimeSource(indexes, is_sure=is_sure, form=form), depth, rank)]


def _is_interval(node: Node) -> bool:
    """Whether an object's start is that of what it measured, and not of the device's uptime."""
    singles = node.singles()
    if not singles.keys().isdisjoint(_ENDS) or node.inner():
        return True
    texts = (one for tag, one in singles.items() if one.kind == TEXT and tag not in _STARTS)
    return node.position is not None and not any(texts)


def _is_in_header(leaf: Node) -> bool:
    return _parent_tag(leaf) in keywords.HEADS


def _parent_tag(leaf: Node) -> str:
    return normalise_key(leaf.path.split("/")[-2])


def _is_time_of_reading(tag: str) -> bool:
    return bool(_is_time_of_something(tag)) and not _is_about_an_event(tag)


def _is_short(value: Value) -> bool:
    return len(str(value)) < 8
