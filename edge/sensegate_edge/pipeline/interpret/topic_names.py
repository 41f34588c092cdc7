"""Splits the topic of a bare value, such as home/kitchen/temp, into a device and a name."""

import re
from typing import NamedTuple

from sensegate_edge.pipeline.interpret import keywords
from sensegate_edge.pipeline.interpret.device_and_time import looks_like_id
from sensegate_edge.pipeline.interpret.key_patterns import QUANTITY_CONCEPTS, is_phase
from sensegate_edge.pipeline.interpret.unit_codes import is_lwm2m_path
from sensegate_models.attributes import lexicon
from sensegate_models.attributes.units import parse_unit
from sensegate_models.attributes.words import MAX_NAME_LENGTH

_PART = "channel|ch|phase|string|mppt"
# With a number on a level of its own. As one word, such as outlet1, these may be devices.
_is_part_word = re.compile(rf"{_PART}|relay|emeter|input|output|outlet|port|roller", re.I).fullmatch
_is_numbered_part = re.compile(rf"(?:{_PART})[_:-]?\d\d?", re.IGNORECASE).fullmatch
_is_of_a_room = re.compile("temp|hum|co2|lux|illum|occup|motion|presence", re.IGNORECASE).search
# These are no devices, but the first word of a name, as in wind/speed.
_is_subject = re.compile("wind|rain|temperature|humidity|pressure|voltage|current").fullmatch
_ENDINGS = keywords.STATISTICS | {"set"}
_ENDINGS_OF_QUANTITIES = keywords.unordered("today yesterday actual target setpoint")


class TopicName(NamedTuple):
    """The parts of a topic."""

    device: str
    name: str
    parents: tuple[str, ...] = ()  # the levels that name a part of the device


def is_quantity(level: str) -> bool:
    """Whether a topic's level says what is measured, as Voltage does and temp-probe-7 does not."""
    return any(term.concept.startswith(QUANTITY_CONCEPTS) for term in lexicon.terms(level)[-1:])


def topic_name(topic: str) -> TopicName:
    """A device's topics all give the same device, whichever phase or channel they are for."""
    levels = topic.strip("/").split("/") if topic.endswith("/") else topic.split("/")
    if is_lwm2m_path(topic) and len(levels) >= 3:
        return TopicName("/".join(levels[:-3]), "/".join(levels[-3:]))
    while len(levels) > 1 and levels[-1].lower() in keywords.SILENT_LEVELS:
        levels.pop()
    name = levels.pop()
    if len(levels) > 1 and _continues(levels[-1], name):
        name = f"{levels.pop()} {name}"
    elif len(levels) > 1 and _is_subject(levels[-1].lower()):
        name, levels[-1] = levels[-1], name  # as in home/temperature/kitchen
    end = len(levels)
    while end > 1 and (length := _part_length(levels, end, name)):
        end -= length
    parents = tuple(level[-MAX_NAME_LENGTH:] for level in levels[end:][-4:])
    return TopicName("/".join(levels[:end]), name[-MAX_NAME_LENGTH:], parents)


def _continues(level: str, name: str) -> bool:
    """Whether the last level only qualifies the one before it, as in power/L1."""
    if name.isdigit():
        return True
    if parse_unit(name) and level.lower() in keywords.QUANTITIES:
        return True
    if name.lower() in _ENDINGS:
        return not level.isdigit()
    if is_phase(name) or name.lower() in _ENDINGS_OF_QUANTITIES:
        return is_quantity(level)
    is_sensor = looks_like_id(name) or any(
        one.concept == "place.room" for one in lexicon.terms(name)
    )
    return bool(_is_subject(level.lower())) and not is_sensor


def _part_length(levels: list[str], end: int, name: str) -> int:
    """How many of the levels before `end` name one part of a device, as L1 and relay/0 do."""
    last = levels[end - 1]
    # For a temperature, L1 is more likely a floor than a phase.
    is_phase_or_total = is_phase(last) or last.lower() in ("total", "sum")
    if (is_phase_or_total and not _is_of_a_room(name)) or _is_numbered_part(last):
        return 1
    is_index = last.isdigit() and len(last) < 3
    return 2 if is_index and end > 2 and _is_part_word(levels[end - 2]) else 0
